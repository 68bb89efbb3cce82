package io.gradwire.internal.call;

import io.gradwire.ReduceOp;
import io.gradwire.compress.Compression;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.CorruptTermException;
import io.gradwire.compress.internal.codec.DenseSpec;
import io.gradwire.compress.internal.codec.Grid;
import io.gradwire.compress.internal.codec.RunCodec;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Cargo;
import java.util.List;

/** The codec of a {@link SingleCall} or a send, together with the arithmetic that merges and decodes its chunks. Only one thread at a time may compute with it. */
public final class Coder {
  final Kernels kernels;
  final RunCodec codec;
  final CodecSpec spec;
  private final String fact;

  /** Buffers for a chunk's sum and for one addend. They are in host memory, like the frames. */
  private final Tensor[] scratch;

  /** @throws IllegalArgumentException if the compression keeps state, and so needs a reducer */
  public Coder(Compression compression, Kernels kernels) {
    this.kernels = kernels;
    spec = CodecSpec.parse(compression.toString());
    fact = "the compression " + spec.text();
    codec = spec.runs(kernels);
    scratch = new Tensor[] {SegmentedTensor.zeros(0), SegmentedTensor.zeros(0)};
  }

  public Kernels kernels() {
    return kernels;
  }

  boolean isRaw() {
    return spec instanceof DenseSpec;
  }

  /** Starts a signature that covers this compression. */
  Call call(String title) {
    return Call.of(title).with(fact, "use the same spec on every rank");
  }

  /** Splits a tensor into chunks that can be divided evenly among {@code owners} members. */
  Grid cut(Tensor tensor, int owners) {
    return Grid.of(tensor.length(), codec.blockLength(), bytes(tensor), owners);
  }

  long bytes(Tensor tensor) {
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

  /** Returns the coefficients of the addends. A lossless, unweighted mean divides once, at the end. Any other mean divides at each stage, which keeps the values within the codec's range. */
  private Weights weights(ReduceOp op, List<Cargo.Term> terms, boolean weighted, boolean last) {
    if (op == ReduceOp.MEAN && (weighted || !codec.isLossless())) {
      return Share.mean(terms, Share.total(terms));
    }
    return Weights.sum(terms.size(), op == ReduceOp.MEAN && last ? Share.count(terms) : 1);
  }

  private Tensor extreme(List<Cargo.Term> terms, boolean largest, long length) {
    Tensor best = scratch(0, length);
    Tensor next = scratch(1, length);
    for (int i = 0; i < terms.size(); i++) {
      try {
        codec.decode(terms.get(i).frame(), i == 0 ? best : next);
      } catch (CorruptTermException e) {
        throw e.at(i);
      }
      if (i > 0) {
        kernels.extreme(List.of(best, next), largest, best);
      }
    }
    return best;
  }

  private static boolean sums(ReduceOp op) {
    return op == ReduceOp.SUM || op == ReduceOp.MEAN;
  }

  /** Reduces addends of {@code length} elements, and encodes the result as one addend. */
  void merge(
      ReduceOp op,
      boolean weighted,
      List<Cargo.Term> terms,
      long length,
      long counter,
      PagedFrame out) {
    Tensor merged = sums(op) ? scratch(0, length) : extreme(terms, op == ReduceOp.MAX, length);
    if (sums(op)) {
      codec.decodeAndSum(Share.frames(terms), weights(op, terms, weighted, false), merged);
    }
    codec.encode(merged, 1, null, counter, out);
  }

  /** Reduces addends into a chunk of the caller's result. */
  void combine(ReduceOp op, boolean weighted, List<Cargo.Term> terms, Tensor out) {
    if (Share.count(terms) <= 1) {
      copy(terms, out);
    } else if (sums(op)) {
      codec.decodeAndSum(Share.frames(terms), weights(op, terms, weighted, true), out);
    } else {
      kernels.copy(extreme(terms, op == ReduceOp.MAX, out.length()), out);
    }
  }

  /** Decodes the only addend, or writes zeros if there is none. */
  void copy(List<Cargo.Term> terms, Tensor out) {
    if (terms.isEmpty()) {
      kernels.clear(out);
    } else {
      codec.decode(terms.get(0).frame(), out);
    }
  }
}
