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

/** The specs, layouts and gradients of the contract suite. */
public final class CodecTestInputs {
  /** Every built-in codec, with each option that selects a different code path. */
  public static final List<String> BUILT_IN_SPECS =
      List.of(
          "none",
          "fp16",
          "bf16:feedback=true",
          "int8",
          "int4:block=40,rounding=stochastic,seed=7",
          "int2:feedback=false",
          "sign",
          "lz4",
          "topk",
          "topk:density=1",
          "topk:density=0.95",
          "topk:density=0.3,bits=16",
          "topk:density=1,bits=2",
          "dgc:momentum=0.9",
          "dgc:momentum=0.5,nesterov=true,masking=true,bits=8,density=0.05,clip=3",
          "dgc:momentum=0.9,bits=2,warmup=3,scope=tensor",
          "powersgd:rank=1",
          "powersgd:rank=4",
          "dgc:momentum=0.9; norm=none; embed*=dgc:density=0.01",
          "int8; *orm=none; embed*=topk; weight=powersgd:rank=2");

  private CodecTestInputs() {}

  /**
   * A layout with a part of every kind and shape. The vector {@code embed} has the given length,
   * and the other parts have at most a small fixed size.
   */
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

  /** Copies values into a buffer of the given data type. */
  public static Tensor toTensor(DataType type, float[] values) {
    Tensor tensor =
        Tensor.wrap(
            ByteBuffer.allocate(values.length * type.bytes()).order(ByteOrder.LITTLE_ENDIAN), type);
    tensor.write(0, values, 0, values.length);
    return tensor;
  }

  /** Copies values into a tensor made of arrays and buffers of random lengths. */
  public static Tensor scattered(SplittableRandom random, float[] values) {
    List<Tensor> segments = new ArrayList<>();
    for (int offset = 0; offset < values.length; ) {
      int end = Math.min(values.length, offset + 1 + random.nextInt(values.length / 3 + 1));
      segments.add(
          random.nextBoolean()
              ? Tensor.wrap(Arrays.copyOf(values, end), offset, end - offset)
              : toTensor(DataType.FLOAT32, Arrays.copyOfRange(values, offset, end)));
      offset = end;
    }
    return Tensor.concat(segments);
  }

  public static float[] values(Tensor tensor) {
    float[] values = new float[(int) tensor.length()];
    tensor.read(0, values, 0, values.length);
    return values;
  }
}
