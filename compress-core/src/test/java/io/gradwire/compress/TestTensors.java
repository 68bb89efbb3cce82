package io.gradwire.compress;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;

/** Test inputs and compressor shortcuts that the tests share. */
public final class TestTensors {
  private TestTensors() {}

  public static float[] gaussian(Random random, int length) {
    float[] values = new float[length];
    for (int i = 0; i < length; i++) {
      values[i] = (float) random.nextGaussian();
    }
    return values;
  }

  /** A copy of the values, spread over heap and direct segments of random lengths. */
  public static Tensor scattered(Random random, float[] values) {
    List<Tensor> chunks = new ArrayList<>();
    for (int at = 0; at < values.length; ) {
      int count = Math.min(values.length - at, 1 + random.nextInt(values.length / 3 + 1));
      chunks.add(
          random.nextBoolean()
              ? Tensor.wrap(new float[count + 3], 2, count)
              : direct(count, DataType.FLOAT32));
      at += count;
    }
    Tensor tensor = Tensor.concat(chunks);
    tensor.write(0, values, 0, values.length);
    return tensor;
  }

  public static Tensor direct(int length, DataType type) {
    return Tensor.wrap(
        ByteBuffer.allocateDirect(length * type.bytes()).order(ByteOrder.LITTLE_ENDIAN), type);
  }

  public static float[] values(Tensor tensor) {
    float[] values = new float[(int) tensor.length()];
    tensor.read(0, values, 0, values.length);
    return values;
  }

  public static int[] bits(float[] values) {
    return IntStream.range(0, values.length).map(i -> Float.floatToRawIntBits(values[i])).toArray();
  }

  static Compressor compressor(String spec, long length) {
    return Compression.parse(spec).compressor(Layout.flat(length));
  }

  /** Runs one step, and returns what a receiver decodes. */
  static float[] step(Compressor compressor, float... gradient) {
    float[] sent = new float[gradient.length];
    Arrays.fill(sent, Float.NaN);
    compressor.decompress(compressor.compress(Tensor.wrap(gradient)), Tensor.wrap(sent));
    return sent;
  }

  static int[] nonZero(float[] values) {
    return IntStream.range(0, values.length).filter(i -> values[i] != 0).toArray();
  }
}
