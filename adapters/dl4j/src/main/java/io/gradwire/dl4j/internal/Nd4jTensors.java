package io.gradwire.dl4j.internal;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.stream.IntStream;
import org.bytedeco.javacpp.BytePointer;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;

/** ND4J's arrays as tensors. */
public final class Nd4jTensors {
  /** A buffer is limited to 2 GiB, and an array is not. */
  private static final long SEGMENT_BYTES = 1 << 30;

  private Nd4jTensors() {}

  public static Tensor wrap(INDArray array) {
    DataType type =
        switch (array.dataType()) {
          case FLOAT -> DataType.FLOAT32;
          case HALF -> DataType.FLOAT16;
          case BFLOAT16 -> DataType.BFLOAT16;
          default ->
              throw new IllegalArgumentException(
                  "gradwire reduces FLOAT, HALF and BFLOAT16, not "
                      + array.dataType()
                      + "; convert the model or array to FLOAT");
        };
    if (!Nd4j.getEnvironment().isCPU()) {
      throw new IllegalArgumentException(
          "ND4J runs on a GPU, whose memory gradwire cannot reach; use the nd4j-native backend");
    }
    if (array.isEmpty()) {
      return Tensor.wrap(ByteBuffer.allocate(0).order(ByteOrder.LITTLE_ENDIAN), type);
    }
    if (!hasNoGaps(array)) {
      throw new IllegalArgumentException(
          "the array of shape "
              + Arrays.toString(array.shape())
              + " is a view with gaps; pass dup() of it, and assign the result back");
    }
    // Not asNio(), which starts at the parent's first element and not at a view's.
    BytePointer start = new BytePointer(array.data().addressPointer());
    long bytes = array.length() * type.bytes();
    List<Tensor> segments = new ArrayList<>();
    for (long at = 0; at < bytes; at += SEGMENT_BYTES) {
      long size = Math.min(SEGMENT_BYTES, bytes - at);
      BytePointer segment = start.position(0).getPointer(at).capacity(size).limit(size);
      segments.add(Tensor.wrap(segment.asByteBuffer().order(ByteOrder.LITTLE_ENDIAN), type));
    }
    return SegmentedTensor.concat(segments).ownedBy(array);
  }

  static boolean startTogether(INDArray a, INDArray b) {
    return a.data().addressPointer().address() == b.data().addressPointer().address();
  }

  /** Whether, from the smallest stride up, each dimension starts where the one before ends. */
  private static boolean hasNoGaps(INDArray array) {
    long[] strides = array.stride();
    List<Integer> dimensions =
        IntStream.range(0, array.rank())
            .filter(d -> array.size(d) > 1)
            .boxed()
            .sorted(Comparator.comparingLong(d -> strides[d]))
            .toList();
    long expected = 1;
    for (int dimension : dimensions) {
      if (strides[dimension] != expected) {
        return false;
      }
      expected *= array.size(dimension);
    }
    return true;
  }
}
