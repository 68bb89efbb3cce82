package io.gradwire.internal.call;

import static java.util.Objects.requireNonNull;

import io.gradwire.ReduceOp;
import io.gradwire.compress.Compression;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.SignatureField;
import java.util.List;
import java.util.Locale;

/**
 * The rank, group size and codec with which a call is made, and the argument checks that depend on
 * them.
 *
 * @param worldSize the number of ranks that the group can have
 */
public record CallContext(int rank, int worldSize, CollectiveChunkCodec chunkReducer) {
  public CallContext withCompression(Compression compression) {
    return new CallContext(
        rank, worldSize, new CollectiveChunkCodec(compression, chunkReducer.kernels));
  }

  public static CallContext uncompressed(int rank, int worldSize, Kernels kernels) {
    return new CallContext(
        rank, worldSize, new CollectiveChunkCodec(Compression.parse("none"), kernels));
  }

  /**
   * Checks that a list has one tensor of the given type for each rank, and returns a copy of it.
   */
  List<Tensor> checkOnePerRank(
      String name, List<? extends Tensor> tensors, DataType type, boolean mustBeWritable) {
    if (tensors.size() != worldSize) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "there are %d %s for %d ranks; pass one for each rank, such as tensor.split(size())",
              tensors.size(),
              name,
              worldSize));
    }
    for (Tensor tensor : tensors) {
      if (SegmentedTensor.cast(tensor).dataType() != type) {
        throw new IllegalArgumentException(
            String.format(
                Locale.ROOT,
                "one of the %s is %s and another tensor %s; use one type in a call",
                name,
                tensor.dataType(),
                type));
      }
      if (mustBeWritable) {
        SegmentedTensor.requireWritable(tensor);
      }
    }
    return List.copyOf(tensors);
  }

  /** Throws unless a rank is in range, and is not this worker's own. */
  public void requirePeer(String errorPrefix, int peer) {
    if (peer < 0 || peer >= worldSize || peer == rank) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%sthis is rank %d of %d; name another one from 0 to %d",
              errorPrefix,
              rank,
              worldSize,
              worldSize - 1));
    }
  }

  /** Throws unless a tensor has the same length as this rank's entry in a list. */
  void requireOwnLength(String name, Tensor own, String listName, List<Tensor> list) {
    if (own.length() != list.get(rank).length()) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "rank %d's %s has %d elements, but its entry in the %s has %d; make them equal",
              rank,
              name,
              own.length(),
              listName,
              list.get(rank).length()));
    }
  }

  /** Starts a signature that covers the compression. */
  CallSignature signature(String title) {
    return CallSignature.of(title).with(SignatureField.COMPRESSION, chunkReducer.specText);
  }

  CallSignature signature(String title, ReduceOp op) {
    return signature(title).with(SignatureField.REDUCE_OP, requireNonNull(op, "op"));
  }
}
