package io.gradwire.internal.call;

import io.gradwire.ReduceOp;
import io.gradwire.compress.Compression;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.ChunkLayout;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.codec.StatelessCodec;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.exchange.ExchangePayload.Addend;
import java.util.List;

/**
 * The codec of a {@link StatelessCollective} or a send, together with the arithmetic that merges
 * and decodes its chunks. Only one thread at a time may compute with it.
 */
public final class CollectiveChunkCodec {
  final Kernels kernels;
  final StatelessCodec codec;
  final CodecSpec spec;
  final String specText;

  /** Buffers for a chunk's sum and for one addend. They are in host memory, like the frames. */
  private final Tensor[] scratch;

  /**
   * @throws IllegalArgumentException if the compression keeps state, and so needs a reducer
   */
  public CollectiveChunkCodec(Compression compression, Kernels kernels) {
    this.kernels = kernels;
    spec = CodecSpec.parse(compression.toString());
    specText = spec.text();
    codec = spec.statelessCodec(kernels);
    scratch = new Tensor[] {SegmentedTensor.zeros(0), SegmentedTensor.zeros(0)};
  }

  public Kernels kernels() {
    return kernels;
  }

  boolean isUncompressed() {
    return spec.isUncompressed();
  }

  /** Splits a tensor into chunks that can be divided evenly among {@code owners} members. */
  ChunkLayout split(Tensor tensor, int owners) {
    return ChunkLayout.of(tensor.length(), codec.blockLength(), encodedBytes(tensor), owners);
  }

  long encodedBytes(Tensor tensor) {
    return codec.maxBytes(tensor.length(), tensor.dataType());
  }

  /** Returns the largest possible size of an addend or a merged sum, which is encoded from fp32. */
  long maxBytes(long length) {
    return Math.max(
        codec.maxBytes(length, DataType.FLOAT32), codec.maxBytes(length, DataType.FLOAT16));
  }

  private Tensor scratch(int which, long length) {
    if (scratch[which].length() < length) {
      scratch[which] = SegmentedTensor.zeros(length + length / 8);
    }
    return scratch[which].slice(0, length);
  }

  /**
   * Returns the coefficients of the addends. A lossless, unweighted mean divides once, at the end.
   * Any other mean divides at each stage, which keeps the values within the codec's range.
   */
  private SumCoefficients coefficients(
      ReduceOp op, List<Addend> addends, boolean weighted, boolean isFinal) {
    if (op == ReduceOp.MEAN && (weighted || !codec.isLossless())) {
      return Addend.meanCoefficients(addends, Addend.totalWeight(addends));
    }
    return SumCoefficients.sum(
        addends.size(), op == ReduceOp.MEAN && isFinal ? Addend.contributorCount(addends) : 1);
  }

  private Tensor minOrMax(List<Addend> addends, boolean largest, long length) {
    Tensor best = scratch(0, length);
    Tensor next = scratch(1, length);
    for (int i = 0; i < addends.size(); i++) {
      try {
        codec.decode(addends.get(i).frame(), i == 0 ? best : next);
      } catch (CorruptAddendException e) {
        throw e.withIndex(i);
      }
      if (i > 0) {
        kernels.maxOrMin(List.of(best, next), largest, best);
      }
    }
    return best;
  }

  private static boolean isSumOrMean(ReduceOp op) {
    return op == ReduceOp.SUM || op == ReduceOp.MEAN;
  }

  /** Reduces addends of {@code length} elements, and encodes the result as one addend. */
  void merge(
      ReduceOp op,
      boolean weighted,
      List<Addend> addends,
      long length,
      long roundingSeed,
      PagedFrame out) {
    Tensor merged =
        isSumOrMean(op) ? scratch(0, length) : minOrMax(addends, op == ReduceOp.MAX, length);
    if (isSumOrMean(op)) {
      codec.decodeAndSum(
          Addend.frames(addends), coefficients(op, addends, weighted, false), merged);
    }
    codec.encode(merged, 1, null, roundingSeed, out);
  }

  /** Reduces addends into a chunk of the caller's result. */
  void combine(ReduceOp op, boolean weighted, List<Addend> addends, Tensor out) {
    if (Addend.contributorCount(addends) <= 1) {
      decodeSingle(addends, out);
    } else if (isSumOrMean(op)) {
      codec.decodeAndSum(Addend.frames(addends), coefficients(op, addends, weighted, true), out);
    } else {
      kernels.copy(minOrMax(addends, op == ReduceOp.MAX, out.length()), out);
    }
  }

  /** Decodes the only addend, or writes zeros if there is none. */
  void decodeSingle(List<Addend> addends, Tensor out) {
    if (addends.isEmpty()) {
      kernels.clear(out);
    } else {
      codec.decode(addends.get(0).frame(), out);
    }
  }
}
