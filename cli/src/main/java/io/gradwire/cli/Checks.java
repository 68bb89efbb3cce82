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
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Checks on the values of flags. */
final class Checks {
  private Checks() {}

  static int within(String flag, int value, int least, int most) {
    if (value < least || value > most) {
      throw new IllegalArgumentException(
          "%s is %d; it must be from %d to %d".formatted(flag, value, least, most));
    }
    return value;
  }

  /** Makes a folder and tries it now, and not when a hundred steps would be lost. */
  static void writable(String flag, Path folder) {
    try {
      Files.delete(Files.createTempFile(Files.createDirectories(folder), "probe", ".tmp"));
    } catch (IOException e) {
      throw new IllegalArgumentException(
          flag
              + " is "
              + folder
              + ", where no file can be made; give a folder that you may write to",
          e);
    }
  }

  /** Parses a spec that sharding can use, which is one that needs no reducer. */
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
          "%s is %s; it must be from %s to %s"
              .formatted(flag, text, Quantities.format(least), Quantities.format(most)));
    }
    return time;
  }

  /** Parses a size as nccl-tests does: K, M and G are powers of 1,024. */
  static long bytes(String flag, String text) {
    Matcher match =
        Pattern.compile("(?i)(\\d{1,12}(?:\\.\\d+)?) *(?:([kmg])(?:ib)?|b)?").matcher(text.strip());
    if (!match.matches()) {
      throw new IllegalArgumentException(
          flag
              + " is \""
              + text
              + "\"; write bytes, such as 4000, or with K, M or G for powers of 1,024, such as 4K");
    }
    int power =
        match.group(2) == null ? 0 : "kmg".indexOf(match.group(2).toLowerCase(Locale.ROOT)) + 1;
    return (long) (Double.parseDouble(match.group(1)) * (1L << (10 * power)));
  }
}
