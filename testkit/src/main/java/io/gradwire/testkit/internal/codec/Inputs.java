package io.gradwire.testkit.internal.codec;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.Stream;

/** The layouts and gradients of the contract suite. */
public final class Inputs {
  private Inputs() {}

  /** A part of every kind and shape. The vector {@code embed} has the length, and the rest less. */
  public static Layout layout(int length) {
    int rows = Math.min(length, 40);
    return Layout.builder()
        .add("weight", rows, rows + 7)
        .add("bias", Layout.Kind.DENSE, Math.min(length, 7))
        .add("empty", 0)
        .add("frozen", Layout.Kind.FROZEN, Math.min(length, 3))
        .add("embed", length)
        .add("norm", Math.min(length, 9))
        .add("mean", Layout.Kind.STATISTIC, Math.min(length, 5))
        .build();
  }

  public static float[] gaussian(SplittableRandom random, Layout layout) {
    float[] values = new float[(int) layout.length()];
    for (int i = 0; i < values.length; i++) {
      values[i] = (float) random.nextGaussian();
    }
    return values;
  }

  /** A Gaussian gradient for each rank. */
  public static List<Tensor> gradients(SplittableRandom random, Layout layout, int ranks) {
    return Stream.generate(() -> Tensor.wrap(gaussian(random, layout))).limit(ranks).toList();
  }

  public static List<Tensor> copies(List<Tensor> tensors) {
    return tensors.stream().map(tensor -> Tensor.wrap(values(tensor))).toList();
  }

  /** A copy in a buffer of a type. */
  public static Tensor as(DataType type, float[] values) {
    Tensor tensor =
        Tensor.wrap(
            ByteBuffer.allocate(values.length * type.bytes()).order(ByteOrder.LITTLE_ENDIAN), type);
    tensor.write(0, values, 0, values.length);
    return tensor;
  }

  /** A copy that is spread over arrays and buffers of random lengths. */
  public static Tensor scattered(SplittableRandom random, float[] values) {
    List<Tensor> segments = new ArrayList<>();
    for (int at = 0; at < values.length; ) {
      int end = Math.min(values.length, at + 1 + random.nextInt(values.length / 3 + 1));
      segments.add(
          random.nextBoolean()
              ? Tensor.wrap(Arrays.copyOf(values, end), at, end - at)
              : as(DataType.FLOAT32, Arrays.copyOfRange(values, at, end)));
      at = end;
    }
    return Tensor.concat(segments);
  }

  public static float[] values(Tensor tensor) {
    float[] values = new float[(int) tensor.length()];
    tensor.read(0, values, 0, values.length);
    return values;
  }
}
