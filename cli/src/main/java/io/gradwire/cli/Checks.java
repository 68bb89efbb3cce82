package io.gradwire.cli;

import io.gradwire.compress.Compression;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.transport.internal.Quantities;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Locale;
import java.util.Map;

/** Validates the values of command-line flags. A bad value throws IllegalArgumentException. */
final class Checks {
  private Checks() {}

  static int within(String flag, int value, int least, int most) {
    if (value < least || value > most) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT, "%s is %d; it must be from %d to %d", flag, value, least, most));
    }
    return value;
  }

  /** Creates the folder and writes a test file in it, so that a bad path fails now and not at the first checkpoint. */
  static void writable(String flag, Path folder) {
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
  static Compression sharding(String spec) {
    Compression compression = Compression.parse(spec);
    try (Kernels kernels = KernelChoice.from(Map.of("GRADWIRE_KERNELS", "scalar")).open()) {
      CodecSpec.parse(spec).runs(kernels);
    }
    return compression;
  }

  static Duration time(String flag, String text, Duration least, Duration most) {
    Duration time = Quantities.duration(flag, text);
    if (time.compareTo(least) < 0 || time.compareTo(most) > 0) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s is %s; it must be from %s to %s",
              flag,
              text,
              Quantities.format(least),
              Quantities.format(most)));
    }
    return time;
  }
}
