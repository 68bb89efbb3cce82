package io.gradwire.training;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Compression;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;

/** How an {@link ActivationChannel} compresses, and where it keeps its buffers. Immutable. */
public final class ActivationOptions {
  private static final List<String> NAMES = List.of("aqsgd", "direct");

  private final Compression compression;
  private final long memoryBytes;
  private final long fileBytes;
  private final Path folder;

  private ActivationOptions(
      Compression compression, long memoryBytes, long fileBytes, Path folder) {
    this.compression = compression;
    this.memoryBytes = requireSize("memoryBytes", memoryBytes);
    this.fileBytes = requireSize("fileBytes", fileBytes);
    this.folder = requireNonNull(folder, "folder");
  }

  private static long requireSize(String name, long bytes) {
    if (bytes < 0) {
      throw new IllegalArgumentException(name + " is " + bytes + "; pass 0 or more");
    }
    return bytes;
  }

  /**
   * Takes {@code aqsgd}, {@code direct} or {@code none}, which both ends must share.
   *
   * @throws IllegalArgumentException for any other compression
   */
  public static ActivationOptions of(Compression compression) {
    if (!NAMES.contains(requireNonNull(compression, "compression").name())
        && !compression.toString().equals("none")) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%.200s compresses gradients, so it needs a reducer or a compressor; for activations"
                  + " use aqsgd, direct or none",
              compression));
    }
    return new ActivationOptions(
        compression,
        Math.min(1L << 30, Runtime.getRuntime().maxMemory() / 4),
        Long.MAX_VALUE,
        Path.of(System.getProperty("java.io.tmpdir")));
  }

  /** The same with a spec, as {@link Compression#parse} takes it. */
  public static ActivationOptions of(String spec) {
    return of(Compression.parse(spec));
  }

  /**
   * The most memory that one end's buffers take, off the heap. The rest go to a file. The default
   * is 1 GiB, or a quarter of the largest heap if that is less.
   */
  public ActivationOptions memoryBytes(long bytes) {
    return new ActivationOptions(compression, bytes, fileBytes, folder);
  }

  /**
   * The most that the file may hold; with 0 there is none. By default only the disk limits it. A
   * sample that either end has no room for is sent whole on every visit.
   */
  public ActivationOptions fileBytes(long bytes) {
    return new ActivationOptions(compression, memoryBytes, bytes, folder);
  }

  /** Where that file is made. The default is {@code java.io.tmpdir}. */
  public ActivationOptions folder(Path path) {
    return new ActivationOptions(compression, memoryBytes, fileBytes, path);
  }

  public Compression compression() {
    return compression;
  }

  public long memoryBytes() {
    return memoryBytes;
  }

  public long fileBytes() {
    return fileBytes;
  }

  public Path folder() {
    return folder;
  }
}
