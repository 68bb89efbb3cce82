package io.gradwire.training.internal.modelstate;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.util.List;
import java.util.Optional;
import java.util.zip.DeflaterOutputStream;
import java.util.zip.InflaterInputStream;

/**
 * Encodes a list of strings, such as hyperparameters: each in UTF-8 followed by a zero byte, and
 * the whole compressed with zlib.
 */
public final class StringListCodec {

  private static final int MAX_INFLATED_BYTES = 16 << 20;

  private StringListCodec() {}

  public static byte[] encode(List<String> texts) {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (OutputStream out = new DeflaterOutputStream(bytes)) {
      for (String text : texts) {
        out.write((text.replace('\0', ' ') + '\0').getBytes(UTF_8));
      }
    } catch (IOException e) {
      throw new AssertionError("an array does no I/O", e);
    }
    return bytes.toByteArray();
  }

  /** Returns empty if the bytes are malformed. */
  static Optional<List<String>> decode(byte[] bytes) {
    try (InflaterInputStream in = new InflaterInputStream(new ByteArrayInputStream(bytes))) {
      List<String> texts =
          List.of(new String(in.readNBytes(MAX_INFLATED_BYTES), UTF_8).split("\0", -1));
      int count = texts.size() - 1;
      return in.read() < 0 && texts.get(count).isEmpty()
          ? Optional.of(texts.subList(0, count))
          : Optional.empty();
    } catch (IOException e) {
      return Optional.empty();
    }
  }
}
