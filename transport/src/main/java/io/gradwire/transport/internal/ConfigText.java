package io.gradwire.transport.internal;

import static java.nio.charset.StandardCharsets.UTF_16;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.AccessDeniedException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.regex.Pattern;

/**
 * Reads small configuration files and setting values, tolerating the encodings and invisible
 * characters that editors and shells produce.
 */
public final class ConfigText {
  private static final int MAX_BYTES = 16 << 20;
  private static final Pattern INVISIBLE_CHARS = Pattern.compile("[\\uFEFF\\u200B\\x1A]");
  private static final Pattern HORIZONTAL_SPACE = Pattern.compile("\\h");

  private ConfigText() {}

  /** Reads UTF-8, or UTF-16 with a byte order mark, which PowerShell writes. */
  public static String read(Path file) throws IOException {
    byte[] bytes;
    try (InputStream in = Files.newInputStream(file)) {
      bytes = in.readNBytes(MAX_BYTES + 1);
    }
    if (bytes.length > MAX_BYTES) {
      throw new IOException("it is larger than 16 MiB");
    }
    int byteOrderMark = bytes.length < 2 ? 0 : (bytes[0] & 0xff) << Byte.SIZE | (bytes[1] & 0xff);
    return normalize(
        new String(bytes, byteOrderMark == 0xfeff || byteOrderMark == 0xfffe ? UTF_16 : UTF_8));
  }

  /** Removes invisible characters and surrounding white space from a value. */
  public static String clean(String value) {
    return normalize(value).strip();
  }

  /**
   * Concatenated files have byte order marks in the middle, and pasted text has no-break spaces.
   */
  private static String normalize(String text) {
    return HORIZONTAL_SPACE.matcher(INVISIBLE_CHARS.matcher(text).replaceAll("")).replaceAll(" ");
  }

  public static String reason(IOException failure) {
    if (failure instanceof NoSuchFileException) {
      return "no such file or folder";
    }
    return failure instanceof AccessDeniedException
        ? "permission denied"
        : Addresses.reason(failure);
  }
}
