package io.gradwire.compress.internal.tensor;

import io.gradwire.compress.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.util.function.Consumer;

/** Streams a tensor's elements as little-endian fp32 bytes, for checksums and hashes. */
public final class TensorByteStream {
  private TensorByteStream() {}

  /** Passes the bytes to the sink in order. The buffer is reused between calls of the sink. */
  public static void feed(Tensor tensor, Consumer<ByteBuffer> sink) {
    // Small chunks stay in the CPU cache; large ones amortize a transfer from the device.
    int chunkLength =
        SegmentedTensor.cast(tensor).device() == SegmentedTensor.HOST ? 1 << 12 : 1 << 18;
    float[] values = new float[chunkLength];
    ByteBuffer bytes =
        ByteBuffer.allocate(chunkLength * Float.BYTES).order(ByteOrder.LITTLE_ENDIAN);
    FloatBuffer floats = bytes.asFloatBuffer();
    for (long at = 0; at < tensor.length(); at += chunkLength) {
      int count = (int) Math.min(chunkLength, tensor.length() - at);
      tensor.read(at, values, 0, count);
      floats.put(0, values, 0, count);
      sink.accept(bytes.position(0).limit(count * Float.BYTES));
    }
  }
}
