package io.gradwire.internal.call;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.Grid;
import io.gradwire.compress.internal.codec.RunCodec;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.SplitMix;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.protocol.Transfer;
import io.gradwire.internal.watch.Effort;
import java.time.Duration;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** One end of a point-to-point transfer of a tensor, which is encoded and decoded chunk by chunk. */
public final class Shipment implements Transfer {
  /** Small enough that encoding, sending and decoding overlap. */
  private static final int PIECE_BYTES = 64 * 1024;

  private final Caller caller;
  private final RunCodec codec;
  private final Tensor tensor;
  private final int rank;
  private final boolean sends;
  private final Duration timeout;
  private final Grid grid;
  private final String what;
  private final Stopwatch watch = new Stopwatch();
  private final CompletableFuture<Void> outcome = new CompletableFuture<>();

  public Shipment(Caller caller, Tensor tensor, int rank, boolean sends, Duration timeout) {
    this.caller = caller;
    this.tensor = SegmentedTensor.cast(tensor);
    this.rank = rank;
    this.sends = sends;
    this.timeout = timeout;
    codec = caller.coder().codec;
    if (rank < 0 || rank >= caller.size() || rank == caller.rank()) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%sthis is rank %d of %d; name another one from 0 to %d",
              heading(),
              caller.rank(),
              caller.size(),
              caller.size() - 1));
    }
    if (!sends) {
      SegmentedTensor.requireWritable(tensor);
    }
    long blockBytes = codec.maxBytes(codec.blockLength(), tensor.dataType());
    if (blockBytes > MAX_PIECE_BYTES) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%sa block takes %d bytes, but the limit is %d; use a smaller block",
              heading(),
              blockBytes,
              MAX_PIECE_BYTES));
    }
    long length = Math.max(1, PIECE_BYTES / blockBytes) * codec.blockLength();
    grid =
        new Grid(
            tensor.length(),
            codec.blockLength(),
            Math.toIntExact((tensor.length() + length - 1) / length));
    what =
        String.format(
            Locale.ROOT,
            "%d %s as %s",
            tensor.length(),
            tensor.dataType(),
            caller.coder().spec.text());
  }

  /** Returns the transfer's future. The protocol's thread completes it, so its callbacks must not block. */
  public CompletableFuture<Void> outcome() {
    return outcome;
  }

  @Override
  public int rank() {
    return rank;
  }

  @Override
  public boolean sends() {
    return sends;
  }

  @Override
  public String what() {
    return what;
  }

  @Override
  public long timeoutNs() {
    return timeout.toNanos();
  }

  @Override
  public long pieces() {
    return grid.count();
  }

  @Override
  public void encode(long piece, long serial, PagedFrame out) {
    Tensor input = grid.in(tensor, (int) piece);
    long counter = SplitMix.at(SplitMix.at(~serial, caller.rank()), rank);
    watch.encoding(() -> codec.encode(input, 1, null, counter, out));
    watch.encoded(input, out.size());
  }

  @Override
  public void decode(long piece, Frame frame) {
    watch.decoding(() -> codec.decode(frame, grid.in(tensor, (int) piece)));
  }

  @Override
  public Effort effort() {
    return watch.effort();
  }

  @Override
  public void end(@Nullable RuntimeException failure) {
    if (failure == null) {
      outcome.complete(null);
    } else {
      outcome.completeExceptionally(failure);
    }
  }
}
