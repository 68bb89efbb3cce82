package io.gradwire.cli.common;

import io.gradwire.compress.Compression;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.transport.internal.LinkProfile;
import io.gradwire.transport.internal.UnitParser;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.ParseResult;

/** Validates the values of command-line flags. A bad value throws IllegalArgumentException. */
public final class FlagChecks {
  private FlagChecks() {}

  /** The exception for a mistake on the command line, which makes the command exit with 2. */
  @SuppressWarnings("AnnotateFormatMethod") // The annotation is not worth a dependency.
  public static IllegalArgumentException badInput(String format, @Nullable Object... values) {
    return new IllegalArgumentException(String.format(Locale.ROOT, format, values));
  }

  /**
   * Checks a repeatable link flag, and returns the link of each of {@code count} things, or none.
   */
  public static List<String> parseLinks(String flag, List<String> links, int count, String things) {
    if (links.size() > 1 && links.size() != count) {
      throw badInput(
          "%s is given %d times for %d %s; give it once, or once for each",
          flag, links.size(), count, things);
    }
    List<String> parsed = links.stream().map(link -> LinkProfile.parse(link).toString()).toList();
    return parsed.size() == 1 ? Collections.nCopies(count, parsed.get(0)) : parsed;
  }

  /** Rejects the first of these flags that was given, since it would have no effect. */
  public static void rejectFlags(ParseResult parsed, List<String> flags, String reason) {
    for (String flag : flags) {
      if (parsed.hasMatchedOption(flag)) {
        throw new IllegalArgumentException(flag + " " + reason);
      }
    }
  }

  public static int requireInRange(String flag, int value, int min, int max) {
    if (value < min || value > max) {
      throw badInput("%s is %d; it must be from %d to %d", flag, value, min, max);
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
      throw badInput(
          "%s is %s; it must be from %s to %s",
          flag, text, UnitParser.format(min), UnitParser.format(max));
    }
    return time;
  }
}
