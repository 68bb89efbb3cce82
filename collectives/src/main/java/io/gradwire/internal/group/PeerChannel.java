package io.gradwire.internal.group;

import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.call.PointToPointFrameTransfer;
import io.gradwire.internal.protocol.PeerTransfer;
import io.gradwire.internal.telemetry.CallEvent;
import io.gradwire.internal.telemetry.CallStats;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;

/**
 * Sends frames of any size to one other member and receives frames from it, for other gradwire
 * modules. The frames stay in order with the tensors that the two members send each other. A member
 * has at most one open channel to each rank.
 *
 * <p>A size that the peer announces is allocated in advance only if it is small, or at most twice
 * the largest frame received so far. Otherwise the bytes must arrive first.
 */
public final class PeerChannel implements AutoCloseable {
  private static final int SMALL_BYTES = 4 << 20;

  private final GroupCommunicator communicator;
  private final GroupMember member;
  private final int rank;
  private final Duration timeout;
  private long eagerLimitBytes = SMALL_BYTES;
  private boolean closed;

  /**
   * Throws if {@code rank} is out of range, is this worker's own, or already has an open channel.
   */
  public PeerChannel(GroupCommunicator communicator, int rank) {
    communicator.context().requirePeer("the peer is rank " + rank + ", and ", rank);
    this.communicator = communicator;
    member = communicator.member();
    this.rank = rank;
    timeout = communicator.settings().callTimeout();
    if (!member.openChannels.add(rank)) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "a channel to rank %d is open already; close it, or open the second in a sub-group",
              rank));
    }
  }

  /** Starts a send. The frame must not change until the future is done. */
  public CompletableFuture<Void> send(PagedFrame frame) {
    return member.transferAsync(PointToPointFrameTransfer.sendTo(rank, frame, false, timeout));
  }

  /** Starts sending a single-chunk frame as a {@link PeerTransfer#NOTICE}. */
  public CompletableFuture<Void> sendNotice(PagedFrame frame) {
    return member.transferAsync(PointToPointFrameTransfer.sendTo(rank, frame, true, timeout));
  }

  /**
   * Waits for the next frame. A frame above the limit fails the group, as a tensor of the wrong
   * length does.
   */
  public void receive(PagedFrame frame, boolean acceptsNotices, long limitBytes) {
    PointToPointFrameTransfer.Limits limits =
        new PointToPointFrameTransfer.Limits(acceptsNotices, limitBytes, eagerLimitBytes);
    member.transfer(PointToPointFrameTransfer.receiveFrom(rank, frame, limits, timeout));
    eagerLimitBytes = Math.max(eagerLimitBytes, 2 * frame.size());
  }

  /** Reports to the worker's observers that it has encoded a frame, starting at {@code startNs}. */
  public void recordEncoding(String call, long startNs, long tensorBytes, long frameBytes) {
    communicator
        .workerContext()
        .telemetry()
        .reportCall(
            call,
            CallEvent.NO_ROUND,
            startNs,
            () ->
                new CallStats(tensorBytes, frameBytes, System.nanoTime() - startNs, 0, List.of()));
  }

  /** Closes the channel. Sends that have started continue. */
  @Override
  public void close() {
    if (!closed) {
      closed = true;
      member.openChannels.remove(rank);
    }
  }
}
