package io.gradwire.training.internal.agreement;

/**
 * Carries bytes through calls that take only tensors. Each byte becomes one fp32 value, which any
 * exact exchange leaves unchanged.
 */
public final class ByteTensors {
  private ByteTensors() {}

  public static float[] pack(byte[] bytes) {
    float[] values = new float[bytes.length];
    for (int i = 0; i < bytes.length; i++) {
      values[i] = bytes[i];
    }
    return values;
  }

  public static byte[] unpack(float[] values) {
    byte[] bytes = new byte[values.length];
    for (int i = 0; i < values.length; i++) {
      bytes[i] = (byte) values[i];
    }
    return bytes;
  }
}
