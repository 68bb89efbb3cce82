package io.gradwire.experiments.data;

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

/**
 * Opens a text file with its byte-order mark removed and CRLF converted to LF, so that workers see
 * the same bytes whichever system saved their copy. A file is converted, into a temporary copy,
 * only if its start contains one of the two.
 */
final class TextFileNormalizer {
  private static final int SAMPLE_BYTES = 1 << 16;
  private static final String UTF_8_MARK = "\u00ef\u00bb\u00bf";

  private TextFileNormalizer() {}

  static FileChannel open(Path file) throws IOException {
    String start;
    try (InputStream in = Files.newInputStream(file)) {
      start = new String(in.readNBytes(SAMPLE_BYTES), ISO_8859_1);
    }
    boolean utf16 = start.startsWith("\u00fe\u00ff") || start.startsWith("\u00ff\u00fe");
    boolean hasUtf8Mark = start.startsWith(UTF_8_MARK);
    boolean binary = start.indexOf(0) >= 0;
    if (!utf16 && (binary || !(hasUtf8Mark || start.contains("\r\n")))) {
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
            new InputStreamReader(Files.newInputStream(file), utf16 ? UTF_16 : ISO_8859_1))) {
      in.skip(hasUtf8Mark ? UTF_8_MARK.length() : 0);
      convert(
          in, new OutputStreamWriter(Channels.newOutputStream(copy), utf16 ? UTF_8 : ISO_8859_1));
      return copy;
    } catch (IOException e) {
      copy.close();
      throw e;
    }
  }

  private static void convert(Reader in, Writer out) throws IOException {
    char[] chars = new char[SAMPLE_BYTES];
    String pendingCr = "";
    for (int count = in.read(chars); count >= 0; count = in.read(chars)) {
      String text = (pendingCr + new String(chars, 0, count)).replace("\r\n", "\n");
      pendingCr = text.endsWith("\r") ? "\r" : "";
      out.write(text, 0, text.length() - pendingCr.length());
    }
    out.append(pendingCr).flush();
  }
}
