package io.gradwire.workloads.internal.data;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_16;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.OutputStreamWriter;
import java.io.Reader;
import java.io.Writer;
import java.nio.channels.Channels;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;

/** Opens a text file with its byte-order mark removed and CRLF converted to LF, so that workers see the same bytes whichever system saved their copy. A file is converted, into a temporary copy, only if its start contains one of the two. */
final class UnixText {
  private static final int SAMPLE_BYTES = 1 << 16;
  private static final String UTF_8_MARK = "\u00ef\u00bb\u00bf";

  private UnixText() {}

  static FileChannel open(Path file) throws IOException {
    String start;
    try (InputStream in = Files.newInputStream(file)) {
      start = new String(in.readNBytes(SAMPLE_BYTES), ISO_8859_1);
    }
    boolean wide = start.startsWith("\u00fe\u00ff") || start.startsWith("\u00ff\u00fe");
    boolean marked = start.startsWith(UTF_8_MARK);
    boolean binary = start.indexOf(0) >= 0;
    if (!wide && (binary || !(marked || start.contains("\r\n")))) {
      return FileChannel.open(file);
    }
    FileChannel copy =
        FileChannel.open(
            Files.createTempFile("gradwire", ".txt"),
            StandardOpenOption.READ,
            StandardOpenOption.WRITE,
            StandardOpenOption.DELETE_ON_CLOSE);
    // Latin-1 passes every byte through unchanged.
    try (Reader in =
        new BufferedReader(
            new InputStreamReader(Files.newInputStream(file), wide ? UTF_16 : ISO_8859_1))) {
      in.skip(marked ? UTF_8_MARK.length() : 0);
      convert(
          in, new OutputStreamWriter(Channels.newOutputStream(copy), wide ? UTF_8 : ISO_8859_1));
      return copy;
    } catch (IOException e) {
      copy.close();
      throw e;
    }
  }

  private static void convert(Reader in, Writer out) throws IOException {
    char[] chars = new char[SAMPLE_BYTES];
    String held = "";
    for (int count = in.read(chars); count >= 0; count = in.read(chars)) {
      String text = (held + new String(chars, 0, count)).replace("\r\n", "\n");
      held = text.endsWith("\r") ? "\r" : "";
      out.write(text, 0, text.length() - held.length());
    }
    out.append(held).flush();
  }
}
