package io.gradwire.transport.internal.trust;

import static java.util.Objects.requireNonNullElse;

import io.gradwire.transport.internal.ErrorText;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.AccessDeniedException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import org.apache.commons.io.ByteOrderMark;
import org.apache.commons.io.IOUtils;
import org.apache.commons.io.input.BOMInputStream;

/** Reads a text file that a person has saved, such as a key file or an allow-list. */
public final class TextFile {
  private static final int MAX_KEY_FILE_BYTES = 16 << 20;

  private TextFile() {}

  /** Reads a key file or an allow-list, up to a size limit. */
  static String read(Path file) throws IOException {
    try (InputStream in = Files.newInputStream(file)) {
      byte[] bytes = in.readNBytes(MAX_KEY_FILE_BYTES + 1);
      if (bytes.length > MAX_KEY_FILE_BYTES) {
        throw new IOException("it is larger than 16 MiB");
      }
      return decode(bytes);
    }
  }

  /** Decodes UTF-8, or the UTF-16 with a byte order mark that PowerShell's redirection writes. */
  @SuppressWarnings("deprecation") // The older Commons IO of Spark and DL4J has only this form.
  public static String decode(byte[] bytes) throws IOException {
    BOMInputStream in =
        new BOMInputStream(
            new ByteArrayInputStream(bytes),
            ByteOrderMark.UTF_8,
            ByteOrderMark.UTF_16LE,
            ByteOrderMark.UTF_16BE);
    return IOUtils.toString(in, requireNonNullElse(in.getBOMCharsetName(), "UTF-8"));
  }

  static String reason(IOException failure) {
    if (failure instanceof NoSuchFileException) {
      return "no such file or folder";
    }
    return failure instanceof AccessDeniedException
        ? "permission denied"
        : ErrorText.reason(failure);
  }
}
