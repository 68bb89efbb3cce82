package io.gradwire.cli.internal.wan;

import static java.util.Objects.requireNonNullElse;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Optional;
import java.util.stream.Stream;

/**
 * What a cell ran on. Each keeps its own, since a sweep may be resumed elsewhere.
 *
 * @param version of gradwire
 */
record Machine(String description, int cores, String jdk, String version) {
  static Machine current() {
    int cores = Runtime.getRuntime().availableProcessors();
    return new Machine(
        "%d cores%s, %s on %s"
            .formatted(
                cores,
                processor().map(" of "::concat).orElse(""),
                System.getProperty("os.name"),
                System.getProperty("os.arch")),
        cores,
        System.getProperty("java.vm.name") + " " + Runtime.version(),
        requireNonNullElse(Machine.class.getPackage().getImplementationVersion(), "not packaged"));
  }

  /** Only Linux tells. */
  private static Optional<String> processor() {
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
