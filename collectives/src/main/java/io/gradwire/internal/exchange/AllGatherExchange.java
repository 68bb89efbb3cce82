package io.gradwire.internal.exchange;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.wire.MalformedMessageException;
import java.util.Arrays;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * An exchange in which every member sends its frame to every other: half a round trip, and N-1
 * frames sent. With no frames it is a barrier.
 */
public final class AllGatherExchange extends RoundExchange {
  private final int self;
  private final RoundBufferPool pool;
  private final @Nullable Frame ownFrame;
  private final long maxFrameBytes;
  private final PagedFrame emptyFrame = new PagedFrame();
  private final PagedFrame[] frames;
  private final long[] bytesSent;
  private final long[] bytesReceived;

  /** {@code ownFrame} is null if this member has nothing to send. */
  public AllGatherExchange(
      int self, int members, RoundBufferPool pool, @Nullable Frame ownFrame, long maxFrameBytes) {
    super(RoundResult.Format.FRAMES);
    this.self = self;
    this.pool = pool;
    this.ownFrame = ownFrame;
    this.maxFrameBytes = maxFrameBytes;
    frames = new PagedFrame[members];
    Arrays.fill(frames, emptyFrame);
    bytesSent = new long[members];
    bytesReceived = new long[members];
  }

  @Override
  void onMemberOpened(int member, RoundContributionMetadata contribution) {
    if (contribution.frameBytes() > maxFrameBytes) {
      throw new MalformedMessageException(
          "announced a frame of "
              + contribution.frameBytes()
              + " bytes, but the limit is "
              + maxFrameBytes);
    }
    if (contribution.frameBytes() == 0) {
      return;
    }
    // Invariant: the retained result does not share the codec's frame.
    if (member == self && !pool.retainsResults()) {
      frames[member] = PagedFrame.cast(requireNonNull(ownFrame));
      return;
    }
    frames[member] = pool.frameBuffer(member, contribution.frameBytes());
    if (member == self) {
      // Copy it, since the codec overwrites its frame before the other members have this one.
      frames[member].copyFrom(requireNonNull(ownFrame));
    }
  }

  @Override
  void receive(int member, DataMessage message) {
    PagedFrame frame = frames[member];
    if (message.phase() != 0
        || message.offset() != bytesReceived[member]
        || message.size() > frame.size() - message.offset()) {
      throw new MalformedMessageException("sent bytes of its frame out of order or beyond its end");
    }
    frame.write(message.offset(), message.bytes());
    bytesReceived[member] += message.size();
    message.close();
  }

  @Override
  boolean step(RoundSender sender) {
    Frame frame = frames[self];
    boolean progressed = false;
    for (int i = 1; i < bytesSent.length; i++) {
      int peer = (self + i) % bytesSent.length;
      long offset = bytesSent[peer];
      if (offset < frame.size() && sender.isWritable(peer)) {
        int size = (int) Math.min(DataMessage.MAX_BYTES, frame.size() - offset);
        sender.sendData(peer, 0, offset, size, bytes -> frame.read(offset, bytes));
        bytesSent[peer] += size;
        progressed = true;
      }
    }
    return progressed;
  }

  @Override
  boolean awaitsDataFrom(int peer) {
    return bytesReceived[peer] < frames[peer].size();
  }

  @Override
  boolean owesDataTo(int peer) {
    return bytesSent[peer] < frames[self].size();
  }

  @Override
  boolean isLocalWorkDone() {
    return true;
  }

  @Override
  List<Frame> resultParts() {
    return List.<Frame>of(frames);
  }
}
