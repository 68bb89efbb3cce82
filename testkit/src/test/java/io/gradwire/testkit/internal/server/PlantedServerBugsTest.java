package io.gradwire.testkit.internal.server;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.server.ParameterServer;
import io.gradwire.testkit.internal.Planting;
import java.nio.file.Path;
import java.util.stream.Stream;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;

/**
 * Breaks one rule at a time in a copy of the server's source, and expects the simulation to notice.
 */
class PlantedServerBugsTest {
  private static final Path SOURCES =
      Path.of(
          "..", "parameter-server", "src", "main", "java", "io", "gradwire", "server", "internal");
  private static final int MAX_SCHEDULES = 3000;

  /** The last argument is the seed at which the search starts, which only saves time. */
  static Stream<Arguments> bugs() {
    return Stream.of(
        Arguments.of(
            "a push is acknowledged before the log is synced",
            "serve/Shard",
            "ledger.sync();",
            "",
            0),
        Arguments.of(
            "a repeated push is applied again in a later round",
            "serve/Lockstep",
            "row != null && push.serial() <= row.serial",
            "false",
            3),
        Arguments.of(
            "a worker leads by one too many",
            "serve/Freewheel",
            "row.clock - slowest >= maxLead",
            "row.clock - slowest > maxLead",
            1),
        Arguments.of(
            "a lost member is waited for too long",
            "serve/Shard",
            "network.nowNs() + limits.graceNs()",
            "network.nowNs() + 2 * limits.peerTimeoutNs()",
            33),
        Arguments.of(
            "a snapshot's residual is not taken up",
            "state/Values",
            "pulls.absorb(in.under(PULLS), 1);",
            "",
            0),
        Arguments.of(
            "a late overwrite is carried out", "state/Ledger", "occasion > restored", "true", 8),
        Arguments.of(
            "a worker that one server dropped is a veteran on the others",
            "serve/Shard",
            "row.newcomer = true;",
            "row.newcomer = row.newcomer || !row.isMember();",
            1917),
        Arguments.of(
            "a client believes that its first values were taken",
            "client/Line",
            "wanted &= opened;",
            "",
            747));
  }

  @ParameterizedTest(name = "{0}")
  @MethodSource("bugs")
  void theSimulationCatches(
      String bug, String file, String right, String wrong, long from, @TempDir Path folder)
      throws Exception {
    long seed =
        new Planting(ServerSimulation.class, folder, ParameterServer.class)
            .plant(SOURCES.resolve(file + ".java"), right, wrong)
            .firstViolation(from, from + MAX_SCHEDULES);
    assertThat(seed).as("the first seed that shows that %s", bug).isLessThan(from + MAX_SCHEDULES);
    assertThat(ServerSimulation.run(seed).violation()).as("seed %d without the bug", seed).isNull();
  }
}
