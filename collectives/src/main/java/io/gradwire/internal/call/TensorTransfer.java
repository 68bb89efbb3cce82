package io.gradwire.internal.call;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.ChunkLayout;
import io.gradwire.compress.internal.codec.StatelessCodec;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.SplitMixRandom;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.protocol.PeerTransfer;
import io.gradwire.internal.telemetry.CallStats;
import java.time.Duration;
import java.util.Locale;

/**
 * One end of a point-to-point transfer of a tensor, which is encoded and decoded chunk by chunk.
 */
public final class TensorTransfer extends PeerTransfer {
  /** The largest size of a chunk, which is sent as one message. */
  private static final int MAX_CHUNK_BYTES = 256 * 1024;

  private final int ownRank;
  private final StatelessCodec codec;
  private final Tensor tensor;
  private final ChunkLayout chunkLayout;
  private final RoundTimer timer = new RoundTimer();

  public TensorTransfer(
      CallContext context, Tensor tensor, int rank, boolean isSend, Duration timeout) {
    super(
        rank,
        isSend,
        tensor.length() + " " + tensor.dataType() + " as " + context.chunkReducer().specText,
        timeout);
    this.tensor = SegmentedTensor.cast(tensor);
    ownRank = context.rank();
    codec = context.chunkReducer().codec;
    context.requirePeer(errorPrefix(), rank);
    if (!isSend) {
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
  }

  @Override
  public long chunks() {
    return chunkLayout.count();
  }

  @Override
  public void encode(long chunk, long serial, PagedFrame out) {
    Tensor input = chunkLayout.slice(tensor, (int) chunk);
    long roundingSeed = SplitMixRandom.at(SplitMixRandom.at(~serial, ownRank), rank);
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
