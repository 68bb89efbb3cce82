package io.gradwire.server.internal.wire;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;

/**
 * Creates message bodies from bytes, text and tensors. The bytes and tensors are not copied until
 * they are sent.
 */
public final class ServerMessageBodies {
  public static final Frame NONE = of(new byte[0]);

  private ServerMessageBodies() {}

  public static Frame of(byte[] bytes) {
    return new Frame() {
      @Override
      public long size() {
        return bytes.length;
      }

      @Override
      public void read(long offset, ByteBuffer to) {
        to.put(bytes, (int) offset, to.remaining());
      }
    };
  }

  /** Encodes a text, truncated to the protocol's limit. */
  public static Frame of(String detail) {
    byte[] bytes = detail.getBytes(UTF_8);
    return of(Arrays.copyOf(bytes, Math.min(bytes.length, ServerReply.Answer.MAX_DETAIL_BYTES)));
  }

  /** Views a tensor's elements as fp32 bytes. Reads must cover whole elements. */
  public static Frame of(Tensor values, Kernels kernels) {
    return new Frame() {
      @Override
      public long size() {
        return Float.BYTES * values.length();
      }

      @Override
      public void read(long offset, ByteBuffer to) {
        Tensor target = Tensor.wrap(to.slice().order(ByteOrder.LITTLE_ENDIAN), DataType.FLOAT32);
        kernels.copy(values.slice(offset / Float.BYTES, target.length()), target);
        to.position(to.limit());
      }
    };
  }
}
