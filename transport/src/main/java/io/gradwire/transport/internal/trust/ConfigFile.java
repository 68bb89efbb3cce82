package io.gradwire.transport.internal.trust;

import io.gradwire.transport.internal.Addresses;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.AccessDeniedException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import org.apache.commons.io.IOUtils;
import org.apache.commons.io.input.XmlStreamReader;

/** Reads a key file or an allow-list, up to a size limit. */
final class ConfigFile {
  private static final int MAX_BYTES = 16 << 20;

  private ConfigFile() {}

  /**
   * Despite its name, {@link XmlStreamReader} reads any text, by its byte order mark or as UTF-8.
   */
  @SuppressWarnings("deprecation") // The older Commons IO of Spark and DL4J has only this form.
  static String read(Path file) throws IOException {
    try (InputStream in = Files.newInputStream(file)) {
      byte[] bytes = in.readNBytes(MAX_BYTES + 1);
      if (bytes.length > MAX_BYTES) {
        throw new IOException("it is larger than 16 MiB");
      }
      return IOUtils.toString(new XmlStreamReader(new ByteArrayInputStream(bytes)));
    }
  }

  static String reason(IOException failure) {
    if (failure instanceof NoSuchFileException) {
      return "no such file or folder";
    }
    return failure instanceof AccessDeniedException
        ? "permission denied"
        : Addresses.reason(failure);
  }
}
