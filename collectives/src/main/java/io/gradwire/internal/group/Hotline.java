package io.gradwire.internal.group;

import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.call.FrameShipment;
import io.gradwire.internal.protocol.Transfer;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;

/**
 * Frames of any size to and from one other member, for our own modules. They keep their order with
 * the tensors that the two send each other. A member has one hotline to a rank at a time.
 */
public final class Hotline implements AutoCloseable {
  private final Desk desk;
  private final int rank;
  private final Duration timeout;
  private boolean closed;

  /** Throws if the rank is not another member's, or has a hotline. */
  public Hotline(Member world, int rank) {
    if (rank < 0 || rank >= world.size() || rank == world.rank()) {
      throw new IllegalArgumentException(
          "the peer is rank %d, and this is rank %d of %d; name another one from 0 to %d"
              .formatted(rank, world.rank(), world.size(), world.size() - 1));
    }
    desk = world.desk();
    this.rank = rank;
    timeout = world.settings().callTimeout();
    if (!desk.hotlines.add(rank)) {
      throw new IllegalStateException(
          "a channel to rank %d is open already; close it, or open the second in a sub-group"
              .formatted(rank));
    }
  }

  /** Starts a send. The frame must stay as it is until the future is done. */
  public CompletableFuture<Void> send(PagedFrame frame) {
    return start(FrameShipment.to(rank, frame, false, timeout));
  }

  /** Starts sending a frame of one piece as a {@link Transfer#NOTICE}. */
  public CompletableFuture<Void> sendNotice(PagedFrame frame) {
    return start(FrameShipment.to(rank, frame, true, timeout));
  }

  private CompletableFuture<Void> start(FrameShipment shipment) {
    return desk.shipLater(shipment, shipment.outcome());
  }

  /**
   * Waits for the next frame. One over the limit ends the group, as a tensor of another length
   * does.
   */
  public void receive(PagedFrame frame, boolean notices, long limitBytes) {
    FrameShipment shipment = FrameShipment.from(rank, frame, notices, limitBytes, timeout);
    desk.ship(shipment, shipment.outcome());
  }

  /** Sends that have begun go on. */
  @Override
  public void close() {
    if (!closed) {
      closed = true;
      desk.hotlines.remove(rank);
    }
  }
}
