package io.gradwire.transport.internal.trust;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.transport.internal.Addresses;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.AccessDeniedException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;

/** Reads a key file or an allow-list as UTF-8, up to a size limit. */
final class ConfigFile {
  private static final int MAX_BYTES = 16 << 20;

  private ConfigFile() {}

  static String read(Path file) throws IOException {
    try (InputStream in = Files.newInputStream(file)) {
      byte[] bytes = in.readNBytes(MAX_BYTES + 1);
      if (bytes.length > MAX_BYTES) {
        throw new IOException("it is larger than 16 MiB");
      }
      return new String(bytes, UTF_8);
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
