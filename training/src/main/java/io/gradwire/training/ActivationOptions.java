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
   * Options with the given compression: {@code aqsgd}, {@code direct} or {@code none}. Both ends
   * must use the same.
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

  /** Like {@link #of(Compression)}, with a spec for {@link Compression#parse}. */
  public static ActivationOptions of(String spec) {
    return of(Compression.parse(spec));
  }

  /**
   * Limits the off-heap memory for one end's buffers. Further buffers go to a spill file. The
   * default is 1 GiB, or a quarter of the maximum heap if that is less.
   *
   * <p>Buffers fill 7/8 of the limit, and the rest is for their index and for reading the file. The
   * index outgrows that share if samples are under about 12 KiB and the buffers are ten times the
   * limit. Messages in flight are not counted.
   */
  public ActivationOptions memoryBytes(long bytes) {
    return new ActivationOptions(compression, bytes, fileBytes, folder);
  }

  /**
   * Limits the size of the spill file; 0 means no file. By default only the disk limits it. A
   * sample that either end has no room for is sent uncompressed every time.
   */
  public ActivationOptions fileBytes(long bytes) {
    return new ActivationOptions(compression, memoryBytes, bytes, folder);
  }

  /** Sets the folder of the spill file. The default is {@code java.io.tmpdir}. */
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
