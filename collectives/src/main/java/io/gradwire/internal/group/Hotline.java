package io.gradwire.internal.group;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.call.FrameShipment;
import io.gradwire.internal.call.Shipment;
import io.gradwire.internal.protocol.Transfer;
import io.gradwire.internal.watch.Activity;
import io.gradwire.internal.watch.Effort;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/**
 * Sends frames of any size to one other member and receives frames from it, for other gradwire modules. The frames stay in order with the tensors that the two members send each other. A member has at most one open channel to each rank.
 * <p>A size that the peer announces is allocated in advance only if it is small, or at most twice the largest frame or tensor received so far. Otherwise the bytes must arrive first.
 */
public final class Hotline implements AutoCloseable {
  private static final int SMALL_BYTES = 4 << 20;

  private final Member world;
  private final Desk desk;
  private final int rank;
  private final Duration timeout;
  private long trustedBytes = SMALL_BYTES;
  private boolean closed;

  /** Throws if {@code rank} is out of range, is this worker's own, or already has an open channel. */
  public Hotline(Member world, int rank) {
    if (rank < 0 || rank >= world.size() || rank == world.rank()) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the peer is rank %d, and this is rank %d of %d; name another one from 0 to %d",
              rank,
              world.rank(),
              world.size(),
              world.size() - 1));
    }
    this.world = world;
    desk = world.desk();
    this.rank = rank;
    timeout = world.settings().callTimeout();
    if (!desk.hotlines.add(rank)) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "a channel to rank %d is open already; close it, or open the second in a sub-group",
              rank));
    }
  }

  /** Starts a send. The frame must not change until the future is done. */
  public CompletableFuture<Void> send(PagedFrame frame) {
    return start(FrameShipment.to(rank, frame, false, timeout));
  }

  /** Starts sending a single-chunk frame as a {@link Transfer#NOTICE}. */
  public CompletableFuture<Void> sendNotice(PagedFrame frame) {
    return start(FrameShipment.to(rank, frame, true, timeout));
  }

  private CompletableFuture<Void> start(FrameShipment shipment) {
    return desk.shipLater(shipment, shipment.outcome());
  }

  /** Waits for the next frame. A frame above the limit fails the group, as a tensor of the wrong length does. */
  public void receive(PagedFrame frame, boolean notices, long limitBytes) {
    FrameShipment shipment = FrameShipment.from(rank, frame, notices, limitBytes, timeout);
    desk.ship(new FrameIntake(shipment, trustedBytes), shipment.outcome());
    trust(frame.size());
  }

  /** Prepares to receive the next tensor that the peer {@linkplain Member#send sends}. Returns an action that writes it into a tensor of that length. Allocate that tensor only after this method returns. */
  public Consumer<Tensor> expect(long length, DataType type) {
    long bytes = length * type.bytes();
    if (bytes <= trustedBytes) {
      return tensor -> world.receive(tensor, rank);
    }
    Shipment check = new Shipment(world.shipper(), standIn(length, type), rank, false, timeout);
    Intake intake = new Intake(check);
    desk.ship(intake, check.outcome());
    trust(bytes);
    return tensor ->
        desk.call(
            () -> {
              intake.replay(new Shipment(world.caller(), tensor, rank, false, timeout));
              return tensor;
            });
  }

  /** Returns a tensor of the given length that repeats one small buffer. */
  private static Tensor standIn(long length, DataType type) {
    Tensor page =
        Tensor.wrap(ByteBuffer.allocate(SMALL_BYTES).order(ByteOrder.LITTLE_ENDIAN), type);
    return Tensor.concat(Collections.nCopies(Math.toIntExact(length / page.length() + 1), page))
        .slice(0, length);
  }

  private void trust(long arrivedBytes) {
    trustedBytes = Math.max(trustedBytes, 2 * arrivedBytes);
  }

  /** Reports to the worker's observers that it has encoded a frame, starting at {@code startNs}. */
  public void encoded(String call, long startNs, long tensorBytes, long frameBytes) {
    world
        .gateway()
        .watch()
        .called(
            call,
            Activity.BESIDE_ROUNDS,
            startNs,
            () -> new Effort(tensorBytes, frameBytes, System.nanoTime() - startNs, 0, List.of()));
  }

  /** Closes the channel. Sends that have started continue. */
  @Override
  public void close() {
    if (!closed) {
      closed = true;
      desk.hotlines.remove(rank);
    }
  }
}
