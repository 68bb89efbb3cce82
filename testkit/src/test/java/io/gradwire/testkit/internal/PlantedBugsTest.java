package io.gradwire.testkit.internal;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.internal.protocol.Participant;
import java.io.IOException;
import java.lang.reflect.Method;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.stream.Stream;
import javax.tools.ToolProvider;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;

/**
 * Breaks one rule at a time in a copy of the protocol's source, and expects the simulation to
 * notice.
 */
class PlantedBugsTest {
  private static final Path SOURCES =
      Path.of("..", "collectives", "src", "main", "java", "io", "gradwire", "internal");
  private static final int MAX_SCHEDULES = 10_000;

  /** Where the search starts for a bug that few schedules show, which only saves time. */
  private static final Map<String, Long> LATE_SEEDS = Map.of("a joiner's count is trusted", 1700L);

  static Stream<Arguments> bugs() {
    return Stream.of(
        Arguments.of(
            "a laggard redoes a round that another has finished",
            "protocol/Sequence",
            "agreed = best.finished();",
            "agreed = finished;"),
        Arguments.of(
            "a member closes or saves before its last round is final",
            "protocol/Finality",
            "peer.confirmed == serial",
            "true"),
        Arguments.of(
            "the next round overwrites the kept result",
            "exchange/Shelf",
            "keeps ? 1 - turn : 0",
            "0"),
        Arguments.of(
            "the kept result shares the codec's frame",
            "exchange/FrameExchange",
            "else if (shelf.keeps())",
            "else if (false)"),
        Arguments.of(
            "a gradient is compressed again in a smaller view",
            "call/Averaging",
            "int members = seating.members();",
            "int members = seating.members(); if (frame != null && members < 3) { contribute(1, 1,"
                + " 1); }"),
        Arguments.of(
            "a piece is encoded again in a later attempt",
            "exchange/Shelf",
            "keeps && lasts",
            "false"),
        Arguments.of(
            "an owner's residual is committed before its round has taken effect",
            "call/Averaging",
            "Shelf shelf) {",
            "Shelf shelf) { if (routed != null) { pieces.commit(); }"),
        Arguments.of(
            "a result of each rank's own is finished without a vote",
            "exchange/RoutedExchange",
            "flow.owesVote = shelf.keeps() &&",
            "flow.owesVote = false &&"),
        Arguments.of(
            "a joiner's count is trusted",
            "protocol/Sequence",
            "unfit = !level && !isBehind(own, best);",
            ""),
        Arguments.of(
            "a joiner contributes its stale gradient",
            "call/Reduction",
            "stale || behind",
            "false"),
        Arguments.of(
            "a new connection does not repeat what the old one lost",
            "mesh/Tether",
            "backlog.forEach(message -> transmit(connection, message.retainedDuplicate()));",
            ""),
        Arguments.of(
            "a leaver's residual is added again and again",
            "call/ReducerState",
            "all.remove();",
            ""),
        Arguments.of(
            "nobody remembers which calls have come between a send and its receive",
            "protocol/Pairing",
            "doorsOf(first, Long.MAX_VALUE)",
            "doorsOf(first, first)"),
        Arguments.of(
            "a group runs below its minimum",
            "protocol/Reception",
            "(!tooFew || awaitedLater)",
            "true"),
        Arguments.of(
            "a restarted coordinator ignores its view file",
            "membership/Coordinator",
            "journal.read().ifPresent(coordinator::resume);",
            "coordinator.world.register.knowsPast = true;"));
  }

  @ParameterizedTest(name = "{0}")
  @MethodSource("bugs")
  void theSimulationCatches(
      String bug, String file, String right, String wrong, @TempDir Path folder) throws Exception {
    String source = Files.readString(SOURCES.resolve(file + ".java"));
    assertThat(source).containsOnlyOnce(right);
    Path planted =
        Files.writeString(
            folder.resolve(Path.of(file + ".java").getFileName()), source.replace(right, wrong));
    assertThat(
            ToolProvider.getSystemJavaCompiler()
                .run(
                    null,
                    null,
                    null,
                    "-proc:none",
                    "-cp",
                    System.getProperty("java.class.path"),
                    "-d",
                    folder.toString(),
                    planted.toString()))
        .isZero();

    try (URLClassLoader loader = withPlanted(folder)) {
      Method run = loader.loadClass(Simulation.class.getName()).getMethod("run", long.class);
      Method violation = run.getReturnType().getMethod("violation");
      long seed = LATE_SEEDS.getOrDefault(bug, 0L);
      while (seed < MAX_SCHEDULES && violation.invoke(run.invoke(null, seed)) == null) {
        seed++;
      }

      assertThat(seed).as("the first seed that shows that %s", bug).isLessThan(MAX_SCHEDULES);
      assertThat(Simulation.run(seed).violation()).as("seed %d without the bug", seed).isNull();
    }
  }

  /**
   * Loads the protocol and the simulation afresh, with the folder's classes in place of their own.
   */
  private static URLClassLoader withPlanted(Path folder) throws IOException {
    URL[] places = {
      folder.toUri().toURL(), location(Participant.class), location(Simulation.class)
    };
    return new URLClassLoader(places, PlantedBugsTest.class.getClassLoader()) {
      @Override
      protected Class<?> loadClass(String name, boolean resolve) throws ClassNotFoundException {
        if (findResource(name.replace('.', '/') + ".class") == null) {
          return super.loadClass(name, resolve);
        }
        Class<?> loaded = findLoadedClass(name);
        return loaded != null ? loaded : findClass(name);
      }
    };
  }

  private static URL location(Class<?> type) {
    return type.getProtectionDomain().getCodeSource().getLocation();
  }
}
