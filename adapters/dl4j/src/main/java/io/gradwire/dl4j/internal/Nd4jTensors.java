package io.gradwire.dl4j.internal;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.stream.IntStream;
import org.bytedeco.javacpp.BytePointer;
import org.nd4j.linalg.api.concurrency.AffinityManager;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;

/** Wraps ND4J arrays as tensors without a copy, in host or GPU memory. */
public final class Nd4jTensors {
  /**
   * An array is wrapped in segments of this size, because a {@code ByteBuffer} is limited to 2 GiB.
   */
  private static final long SEGMENT_BYTES = 1 << 30;

  private static final long LEGACY_STREAM = 0;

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

    if (array.isEmpty()) {
      return Tensor.wrap(ByteBuffer.allocate(0).order(ByteOrder.LITTLE_ENDIAN), type);
    }
    if (!isContiguous(array)) {
      throw new IllegalArgumentException(
          "the array of shape "
              + Arrays.toString(array.shape())
              + " is a view with gaps; pass dup() of it, and assign the result back");
    }
    Tensor view =
        Nd4j.getEnvironment().isCPU() ? wrapHostMemory(array, type) : wrapDeviceMemory(array, type);
    return view.ownedBy(array);
  }

  /**
   * Wraps an array's GPU memory. ND4J also keeps a host copy, and tracks which copy is newer. So
   * before each use, the device copy is brought up to date and marked as the newer one. ND4J has
   * one stream for each thread; all are blocking streams, so CUDA's legacy default stream waits for
   * them.
   */
  private static Tensor wrapDeviceMemory(INDArray array, DataType type) {
    AffinityManager affinity = Nd4j.getAffinityManager();
    affinity.ensureLocation(array, AffinityManager.Location.DEVICE);
    long address = address(array);
    Runnable beforeUse =
        () -> {
          if (array.wasClosed() || address(array) != address) {
            throw new IllegalStateException(
                "ND4J has freed the array or moved it to another GPU since it was wrapped; use it"
                    + " only from threads of its own GPU, or wrap it again");
          }
          affinity.ensureLocation(array, AffinityManager.Location.DEVICE);
          affinity.tagLocation(array, AffinityManager.Location.DEVICE);
        };
    return Tensor.wrapDevice(
        affinity.getDeviceForArray(array), address, array.length(), type, LEGACY_STREAM, beforeUse);
  }

  /**
   * Returns the address of an array's memory. On CUDA, {@code addressPointer()} would give the host
   * copy, and bring that up to date.
   */
  private static long address(INDArray array) {
    return Nd4j.getEnvironment().isCPU()
        ? array.data().addressPointer().address()
        : array.data().platformAddress();
  }

  private static Tensor wrapHostMemory(INDArray array, DataType type) {
    // asNio() would start at the parent array's first element, and not at the view's.
    BytePointer start = new BytePointer(array.data().addressPointer());
    long bytes = array.length() * type.bytes();
    List<Tensor> segments = new ArrayList<>();
    for (long offset = 0; offset < bytes; offset += SEGMENT_BYTES) {
      long size = Math.min(SEGMENT_BYTES, bytes - offset);
      BytePointer segment = start.position(0).getPointer(offset).capacity(size).limit(size);
      segments.add(Tensor.wrap(segment.asByteBuffer().order(ByteOrder.LITTLE_ENDIAN), type));
    }
    return Tensor.concat(segments);
  }

  static boolean haveSameAddress(INDArray a, INDArray b) {
    return address(a) == address(b);
  }

  /**
   * Whether the array is contiguous: from the smallest stride up, each dimension starts where the
   * one before ends.
   */
  private static boolean isContiguous(INDArray array) {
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
