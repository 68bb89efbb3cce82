package io.gradwire.testkit.internal;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.internal.protocol.Participant;
import io.gradwire.training.LocalUpdates;
import java.nio.file.Path;
import java.util.Map;
import java.util.stream.Stream;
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
  private static final Map<String, Long> LATE_SEEDS = Map.of("a joiner's count is trusted", 5100L);

  static Stream<Arguments> bugsInRounds() {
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
            "a member whose save has failed counts as having saved",
            "call/Reduction",
            "saves.counted(savers, others);",
            "saves.counted(savers + others, 0);"),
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
            "flow.owesVote = false &&"));
  }

  static Stream<Arguments> bugsInMembership() {
    return Stream.of(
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
            "a joiner contributes though it has never got the weights",
            "call/StaleWeights",
            "weight > 0",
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
  @MethodSource({"bugsInRounds", "bugsInMembership"})
  void theSimulationCatches(
      String bug, String file, String right, String wrong, @TempDir Path folder) throws Exception {
    long seed =
        new Planting(Simulation.class, folder, Participant.class, LocalUpdates.class)
            .plant(SOURCES.resolve(file + ".java"), right, wrong)
            .firstViolation(LATE_SEEDS.getOrDefault(bug, 0L), MAX_SCHEDULES);
    assertThat(seed).as("the first seed that shows that %s", bug).isLessThan(MAX_SCHEDULES);
    assertThat(Simulation.run(seed).violation()).as("seed %d without the bug", seed).isNull();
  }
}
