package io.gradwire.training;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Compression;
import java.nio.file.Path;

/** How an {@link ActivationChannel} compresses, and where it keeps its buffers. Immutable. */
public final class ActivationOptions {
  private final Compression compression;
  private final long memoryBytes;
  private final Path folder;

  private ActivationOptions(Compression compression, long memoryBytes, Path folder) {
    this.compression = requireNonNull(compression, "compression");
    this.memoryBytes = memoryBytes;
    this.folder = requireNonNull(folder, "folder");
  }

  /** Takes {@code aqsgd}, {@code direct} or {@code none}. */
  public static ActivationOptions of(Compression compression) {
    return new ActivationOptions(
        compression, 1L << 30, Path.of(System.getProperty("java.io.tmpdir")));
  }

  public static ActivationOptions of(String spec) {
    return of(Compression.parse(spec));
  }

  /** The most memory that one end's buffers take. The rest go to a file. */
  public ActivationOptions memoryBytes(long bytes) {
    return new ActivationOptions(compression, bytes, folder);
  }

  /** Where that file is made. */
  public ActivationOptions folder(Path path) {
    return new ActivationOptions(compression, memoryBytes, path);
  }

  public Compression compression() {
    return compression;
  }

  public long memoryBytes() {
    return memoryBytes;
  }

  public Path folder() {
    return folder;
  }
}
