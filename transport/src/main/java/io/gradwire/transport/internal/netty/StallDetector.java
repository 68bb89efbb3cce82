package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.PerStream;
import io.gradwire.transport.internal.StreamId;

/**
 * Measures how long a connection has waited in vain for messages that are known to be in transit,
 * which shows that one of its sockets has failed silently.
 *
 * <p>It notes the outstanding messages, and notes the next ones only when all of those have
 * arrived. Until then only the streams of the noted messages count as progress, so that traffic on
 * one stream does not hide that another is stuck.
 */
final class StallDetector {
  private final PerStream<MessageReassembler> reassemblers;

  /** For each stream, the number of messages that were known to be sent when last noted. */
  private final int[] awaitedCounts = new int[StreamId.ALL.size()];

  private long stalledMs;

  StallDetector(PerStream<MessageReassembler> reassemblers) {
    this.reassemblers = reassemblers;
  }

  /** Records that bytes of a message or a fragment have arrived. */
  void onDataReceived(StreamId stream) {
    if (isAwaited(stream)) {
      stalledMs = 0;
    }
  }

  /** Returns how long no awaited bytes have arrived, or 0 if no message is outstanding. */
  long tick(long tickMs) {
    if (!isAnyAwaited()) {
      stalledMs = 0;
      for (StreamId stream : StreamId.ALL) {
        awaitedCounts[stream.code] = reassemblers.get(stream).sentCount();
      }
    }
    stalledMs += isAnyAwaited() ? tickMs : 0;
    return stalledMs;
  }

  private boolean isAnyAwaited() {
    return StreamId.ALL.stream().anyMatch(this::isAwaited);
  }

  private boolean isAwaited(StreamId stream) {
    return awaitedCounts[stream.code] - reassemblers.get(stream).deliveredCount() > 0;
  }
}
