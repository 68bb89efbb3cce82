package io.gradwire.cli.common;

import io.gradwire.compress.Compression;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.transport.internal.UnitParser;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Locale;
import java.util.Map;

/** Validates the values of command-line flags. A bad value throws IllegalArgumentException. */
public final class FlagChecks {
  private FlagChecks() {}

  public static int requireInRange(String flag, int value, int min, int max) {
    if (value < min || value > max) {
      throw new IllegalArgumentException(
          String.format(Locale.ROOT, "%s is %d; it must be from %d to %d", flag, value, min, max));
    }
    return value;
  }

  /**
   * Creates the folder and writes a test file in it, so that a bad path fails now and not at the
   * first checkpoint.
   */
  public static void requireWritable(String flag, Path folder) {
    try {
      Files.delete(Files.createTempFile(Files.createDirectories(folder), "probe", ".tmp"));
    } catch (IOException e) {
      throw new IllegalArgumentException(
          flag
              + " is "
              + folder
              + ", where no file can be created; give a folder that you may write to",
          e);
    }
  }

  /** Parses a spec for sharded training, and rejects one that needs a reducer. */
  public static Compression parseShardingSpec(String spec) {
    Compression compression = Compression.parse(spec);
    try (Kernels kernels = KernelChoice.from(Map.of("GRADWIRE_KERNELS", "scalar")).open()) {
      CodecSpec.parse(spec).statelessCodec(kernels);
    }
    return compression;
  }

  public static Duration parseDuration(String flag, String text, Duration min, Duration max) {
    Duration time = UnitParser.parseDuration(flag, text);
    if (time.compareTo(min) < 0 || time.compareTo(max) > 0) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s is %s; it must be from %s to %s",
              flag,
              text,
              UnitParser.format(min),
              UnitParser.format(max)));
    }
    return time;
  }
}
