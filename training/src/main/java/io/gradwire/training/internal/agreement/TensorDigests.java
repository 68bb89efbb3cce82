package io.gradwire.training.internal.agreement;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.tensor.TensorByteStream;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;

/**
 * SHA-256 of a tensor's elements, taken as little-endian fp32, or of a text. Ranks compare these to
 * find out whether their data differs.
 */
public final class TensorDigests {

  private TensorDigests() {}

  public static byte[] sha256(Tensor tensor) {
    MessageDigest digest = sha256();
    TensorByteStream.feed(tensor, digest::update);
    return digest.digest();
  }

  public static byte[] sha256(String text) {
    return sha256().digest(text.getBytes(UTF_8));
  }

  private static MessageDigest sha256() {
    try {
      return MessageDigest.getInstance("SHA-256");
    } catch (NoSuchAlgorithmException e) {
      throw new AssertionError("every JVM has SHA-256", e);
    }
  }
}
