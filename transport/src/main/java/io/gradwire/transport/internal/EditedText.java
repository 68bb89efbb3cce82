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

/** Reads small files and single values as editors and shells of any system save them. */
public final class EditedText {
  private static final int MAX_BYTES = 16 << 20;
  private static final Pattern MARK = Pattern.compile("[\\uFEFF\\u200B\\x1A]");
  private static final Pattern SPACE = Pattern.compile("\\h");

  private EditedText() {}

  /** Takes UTF-8, or UTF-16 with its mark, as PowerShell writes it. */
  public static String read(Path file) throws IOException {
    byte[] bytes;
    try (InputStream in = Files.newInputStream(file)) {
      bytes = in.readNBytes(MAX_BYTES + 1);
    }
    if (bytes.length > MAX_BYTES) {
      throw new IOException("it is larger than 16 MiB");
    }
    int mark = bytes.length < 2 ? 0 : (bytes[0] & 0xff) << Byte.SIZE | (bytes[1] & 0xff);
    return plain(new String(bytes, mark == 0xfeff || mark == 0xfffe ? UTF_16 : UTF_8));
  }

  /** A value without what the file that it came from has left around it. */
  public static String tidy(String value) {
    return plain(value).strip();
  }

  /** Files that were joined have marks in the middle, and pasted text has hard spaces. */
  private static String plain(String text) {
    return SPACE.matcher(MARK.matcher(text).replaceAll("")).replaceAll(" ");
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
