package io.gradwire.training.internal;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.compress.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.function.Consumer;
import java.util.zip.CRC32C;
import java.util.zip.Checksum;

/** Hashes of a tensor's elements, taken as little-endian fp32. */
public final class Digests {
  private static final int PIECE = 4096;

  private Digests() {}

  public static byte[] sha256(Tensor tensor) {
    MessageDigest digest = sha256();
    feed(tensor, digest::update);
    return digest.digest();
  }

  static byte[] sha256(String text) {
    return sha256().digest(text.getBytes(UTF_8));
  }

  private static MessageDigest sha256() {
    try {
      return MessageDigest.getInstance("SHA-256");
    } catch (NoSuchAlgorithmException e) {
      throw new AssertionError("every JVM has SHA-256", e);
    }
  }

  /** Runs at the speed of memory, which a check during training has to. */
  static long crc32c(Tensor tensor) {
    Checksum checksum = new CRC32C();
    feed(tensor, checksum::update);
    return checksum.getValue();
  }

  private static void feed(Tensor tensor, Consumer<ByteBuffer> sink) {
    float[] values = new float[PIECE];
    ByteBuffer bytes = ByteBuffer.allocate(PIECE * Float.BYTES).order(ByteOrder.LITTLE_ENDIAN);
    FloatBuffer floats = bytes.asFloatBuffer();
    for (long at = 0; at < tensor.length(); at += PIECE) {
      int count = (int) Math.min(PIECE, tensor.length() - at);
      tensor.read(at, values, 0, count);
      floats.put(0, values, 0, count);
      sink.accept(bytes.position(0).limit(count * Float.BYTES));
    }
  }
}
