package io.gradwire.experiments.data;

import java.io.BufferedInputStream;
import java.io.DataInputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.zip.GZIPInputStream;
import java.util.zip.ZipException;

/**
 * An IDX file of unsigned bytes, gzipped or not.
 *
 * <pre>
 * | 0 0 | type 0x08 | dimensions | each size, u32 big-endian | the bytes |
 * </pre>
 *
 * @param width the bytes in each of the {@code count} items
 */
@SuppressWarnings("ArrayRecordComponent") // Never changed or compared.
record MnistIdxFile(Path path, int count, int width, byte[] bytes) {
  private static final int UNSIGNED_BYTES = 0x08;
  private static final long MAX_BYTES = 2_000_000_000;

  static MnistIdxFile read(Path path) {
    try (InputStream raw = new BufferedInputStream(Files.newInputStream(path))) {
      // Detect gzip by content and not by name, because browsers unpack downloads and keep the
      // ".gz".
      raw.mark(2);
      boolean gzipped = raw.read() == 0x1f && raw.read() == 0x8b;
      raw.reset();
      try (DataInputStream in =
          new DataInputStream(gzipped ? new GZIPInputStream(raw, 1 << 16) : raw)) {
        return parse(path, in);
      }
    } catch (EOFException e) {
      throw invalid(path, "is cut off");
    } catch (ZipException e) {
      throw invalid(path, "is damaged (" + e.getMessage() + ")");
    } catch (IOException e) {
      throw new UncheckedIOException(
          "cannot read " + path + " (" + e + "); check its permissions", e);
    }
  }

  private static MnistIdxFile parse(Path path, DataInputStream in) throws IOException {
    int magic = in.readInt();
    int dimensions = magic & 0xff;
    if (magic >>> Byte.SIZE != UNSIGNED_BYTES || dimensions == 0) {
      throw invalid(path, "is not an IDX file of unsigned bytes");
    }
    int count = in.readInt();
    long total = count;
    for (int d = 1; d < dimensions && total > 0 && total <= MAX_BYTES; d++) {
      total *= in.readInt();
    }
    if (total <= 0 || total > MAX_BYTES) {
      throw invalid(path, "announces no data, or more than the limit of " + MAX_BYTES + " bytes");
    }
    // readNBytes allocates as bytes arrive, so a false header cannot cause a huge allocation.
    byte[] bytes = in.readNBytes((int) total);
    if (bytes.length < total) {
      throw invalid(path, "is cut off after " + bytes.length + " of its " + total + " bytes");
    }
    // Reading past the end also checks gzip's checksum.
    if (in.read() >= 0) {
      throw invalid(path, "goes on after the " + total + " bytes that it announces");
    }
    return new MnistIdxFile(path, count, (int) (total / count), bytes);
  }

  private static IllegalArgumentException invalid(Path path, String problem) {
    return new IllegalArgumentException(path + " " + problem + "; download it again");
  }
}
