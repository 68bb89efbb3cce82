package io.gradwire.internal.call;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.ChunkLayout;
import io.gradwire.compress.internal.codec.StatelessCodec;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.SplitMixRandom;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.protocol.PeerTransfer;
import io.gradwire.internal.watch.CallStats;
import java.time.Duration;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;

/**
 * One end of a point-to-point transfer of a tensor, which is encoded and decoded chunk by chunk.
 */
public final class TensorTransfer implements PeerTransfer {
  /** Small enough that encoding, sending and decoding overlap. */
  private static final int CHUNK_BYTES = 64 * 1024;

  private final CallContext context;
  private final StatelessCodec codec;
  private final Tensor tensor;
  private final int rank;
  private final boolean sends;
  private final Duration timeout;
  private final ChunkLayout chunkLayout;
  private final String what;
  private final RoundTimer timer = new RoundTimer();
  private final CompletableFuture<Void> completion = new CompletableFuture<>();

  public TensorTransfer(
      CallContext context, Tensor tensor, int rank, boolean sends, Duration timeout) {
    this.context = context;
    this.tensor = SegmentedTensor.cast(tensor);
    this.rank = rank;
    this.sends = sends;
    this.timeout = timeout;
    codec = context.chunkReducer().codec;
    if (rank < 0 || rank >= context.worldSize() || rank == context.rank()) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%sthis is rank %d of %d; name another one from 0 to %d",
              errorPrefix(),
              context.rank(),
              context.worldSize(),
              context.worldSize() - 1));
    }
    if (!sends) {
      SegmentedTensor.requireWritable(tensor);
    }
    long blockBytes = codec.maxBytes(codec.blockLength(), tensor.dataType());
    if (blockBytes > MAX_CHUNK_BYTES) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%sa block takes %d bytes, but the limit is %d; use a smaller block",
              errorPrefix(),
              blockBytes,
              MAX_CHUNK_BYTES));
    }
    long length = Math.max(1, CHUNK_BYTES / blockBytes) * codec.blockLength();
    chunkLayout =
        new ChunkLayout(
            tensor.length(),
            codec.blockLength(),
            Math.toIntExact((tensor.length() + length - 1) / length));
    what =
        String.format(
            Locale.ROOT,
            "%d %s as %s",
            tensor.length(),
            tensor.dataType(),
            context.chunkReducer().spec.text());
  }

  @Override
  public CompletableFuture<Void> completion() {
    return completion;
  }

  @Override
  public int rank() {
    return rank;
  }

  @Override
  public boolean isSend() {
    return sends;
  }

  @Override
  public String description() {
    return what;
  }

  @Override
  public long timeoutNs() {
    return timeout.toNanos();
  }

  @Override
  public long chunks() {
    return chunkLayout.count();
  }

  @Override
  public void encode(long chunk, long serial, PagedFrame out) {
    Tensor input = chunkLayout.slice(tensor, (int) chunk);
    long roundingSeed = SplitMixRandom.at(SplitMixRandom.at(~serial, context.rank()), rank);
    timer.timeEncode(() -> codec.encode(input, 1, null, roundingSeed, out));
    timer.addEncoded(input, out.size());
  }

  @Override
  public void decode(long chunk, Frame frame) {
    timer.timeDecode(() -> codec.decode(frame, chunkLayout.slice(tensor, (int) chunk)));
  }

  @Override
  public CallStats stats() {
    return timer.stats();
  }
}
