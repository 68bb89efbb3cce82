package io.gradwire.experiments.bench.wan;

import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * The machine that a cell ran on. It is stored with each cell, because a sweep may be resumed on
 * another machine.
 *
 * @param version the version of gradwire
 */
record MachineInfo(String description, int cores, String jdk, String version) {
  static MachineInfo current() {
    int cores = Runtime.getRuntime().availableProcessors();
    return new MachineInfo(
        String.format(
            Locale.ROOT,
            "%d cores%s, %s on %s, %s",
            cores,
            cpuModel().map(" of "::concat).orElse(""),
            System.getProperty("os.name"),
            System.getProperty("os.arch"),
            describeEnvironment(System.getenv())),
        cores,
        System.getProperty("java.vm.name") + " " + Runtime.version(),
        requireNonNullElse(
            MachineInfo.class.getPackage().getImplementationVersion(), "not packaged"));
  }

  /**
   * Describes the inherited variables that affect the measurements. The result never contains a
   * secret.
   */
  static String describeEnvironment(Map<String, String> environment) {
    Predicate<String> isSet = name -> !environment.getOrDefault(name, "").isBlank();
    boolean tls = Stream.of("GRADWIRE_SECRET", "GRADWIRE_KEY_FILE").anyMatch(isSet);
    return Stream.of(
            "GRADWIRE_KERNELS", "GRADWIRE_THREADS", "GRADWIRE_CONNECTIONS", "GRADWIRE_SHARES")
        .filter(isSet)
        .map(name -> ", " + name + "=" + requireNonNull(environment.get(name)).strip())
        .collect(Collectors.joining("", tls ? "TLS" : "no TLS", ""));
  }

  /** Available only on Linux. */
  private static Optional<String> cpuModel() {
    try (Stream<String> lines = Files.lines(Path.of("/proc/cpuinfo"))) {
      return lines
          .filter(line -> line.startsWith("model name"))
          .map(line -> line.substring(line.indexOf(':') + 1).strip())
          .findFirst();
    } catch (IOException | UncheckedIOException e) {
      return Optional.empty();
    }
  }
}
