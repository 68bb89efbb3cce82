package io.gradwire.experiments.simulation;

import static io.gradwire.experiments.simulation.PlantedBug.removing;
import static io.gradwire.experiments.simulation.PlantedBug.repeating;
import static io.gradwire.experiments.simulation.PlantedBug.replacing;
import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.experiments.simulation.collectives.CollectivesScenario;
import io.gradwire.experiments.simulation.collectives.SimWorkerCallMix;
import io.gradwire.experiments.simulation.collectives.SimWorkerCallMix.SumCollective;
import io.gradwire.experiments.simulation.server.ServerScenario;
import io.gradwire.experiments.simulation.world.SimFault;
import io.gradwire.experiments.simulation.world.SimScheduler;
import java.io.File;
import java.io.IOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.function.LongPredicate;
import java.util.stream.LongStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** Breaks one invariant at a time in a copy of the source, and expects a simulation to notice. */
@Tag("slow")
class PlantedBugsTest {
  private static final int MAX_SCHEDULES = 10_000;

  @TempDir Path folder;

  static Stream<PlantedBug> bugsInCollectives() {
    return Stream.of(
        replacing("a round that one member has finished is never redone", "= _", "= 0"),
        replacing("a round is final only once every peer has confirmed it", "_ == _", "true"),
        replacing(
            "a member whose save failed does not count as having saved", "(_, _)", "($1 + $2, 0)"),
        replacing("the next round does not overwrite the retained result", "1 - _", "0"),
        replacing("the retained result does not share the codec's frame", "!_", "true"),
        repeating("a gradient is compressed once"),
        replacing("a redone round sends the same encoding of a chunk", "_ && _", "false"),
        removing("an abandoned attempt leaves nothing in the owner's residual"),
        replacing("a result that cannot be passed on needs a vote", "= _ &&", "= false &&")
            .in(CollectivesScenario.class, PlantedBugsTest::crashesAmongSeparateResults),
        removing("a joiner's round count is checked against the members'")
            .in(CollectivesScenario.class, PlantedBugsTest::cutsLinksWhileSeveralJoin),
        replacing("a stale gradient is not contributed", "_ || _", "false"),
        replacing("a joiner contributes only once it has the group's weights", "_ > 0", "false"),
        removing("a new connection resends what the old one lost"),
        removing("a leaver's residual is added once"),
        replacing("a lost member's unsent samples go to the others", "if (", "if (false && "),
        replacing("a joiner takes the group's position in the data", "group", "schedule"),
        replacing("a receive takes no send of an earlier step", "_ < _", "false"),
        replacing("a group waits while it is below its minimum", "(!_ || _)", "true"),
        removing("a restarted coordinator resumes from its stored view"),
        replacing("a view is announced only once most voters have it", "_ <= _", "true")
            .in(CollectivesScenario.class, CollectivesScenario::elects));
  }

  static Stream<PlantedBug> bugsInServers() {
    return Stream.of(
        removing("a push is on disk before it is acknowledged"),
        replacing("a repeated push is not applied again", "_ <= _", "false"),
        replacing("no worker leads by more than the bound", ">=", ">"),
        replacing(
            "a lost member is awaited for less than the peer timeout", "+ _", "+ 60_000_000_000L"),
        removing("the residual of pulls outlasts a restart"),
        replacing("an overwrite that arrives late is ignored", "_ > _", "true"),
        removing("a worker that one server dropped is new on all")
            .in(ServerScenario.class, PlantedBugsTest::cutsAReplicaOffFromOneServer),
        removing("a client does not assume that its first values were taken")
            .in(ServerScenario.class, PlantedBugsTest::stallsAWorkerFirst));
  }

  private static boolean crashesAmongSeparateResults(CollectivesScenario job) {
    SimWorkerCallMix workload = job.workload();
    return job.isElastic()
        && workload.sumsEvery() == 2
        && Set.of(SumCollective.REDUCE_SCATTER, SumCollective.ALL_TO_ALL).contains(workload.sum())
        && Collections.frequency(job.faults(), SimFault.CRASH) > 2;
  }

  private static boolean cutsLinksWhileSeveralJoin(CollectivesScenario job) {
    return job.size() - job.initialWorkers() > 2
        && Collections.frequency(job.faults(), SimFault.CUT) > 3
        && job.window() < 3
        && job.latencyNs() > 25 * SimScheduler.MS;
  }

  private static boolean cutsAReplicaOffFromOneServer(ServerScenario job) {
    return job.replicas()
        && job.servers() > 1
        && job.initialMembers() > 1
        && job.faults().contains(SimFault.BLACK_HOLE);
  }

  private static boolean stallsAWorkerFirst(ServerScenario job) {
    return !job.replicas()
        && !job.restores()
        && job.initialMembers() + job.joiners() > 1
        && job.faults().get(0) == SimFault.FREEZE;
  }

  /** Whether a seed's schedule breaks an invariant. Only JDK types cross between class loaders. */
  public record ScheduleFails(String simulation) implements LongPredicate {
    @Override
    public boolean test(long seed) {
      return FaultSimulation.valueOf(simulation).run(seed).violation() != null;
    }
  }

  @ParameterizedTest
  @MethodSource("bugsInCollectives")
  void theSimulationOfCollectivesNoticesABreachOf(PlantedBug bug) throws Exception {
    assertASeedFailsOnlyWith(bug, FaultSimulation.COLLECTIVES);
  }

  @ParameterizedTest
  @MethodSource("bugsInServers")
  void theSimulationOfServersNoticesABreachOf(PlantedBug bug) throws Exception {
    assertASeedFailsOnlyWith(bug, FaultSimulation.SERVER);
  }

  private void assertASeedFailsOnlyWith(PlantedBug bug, FaultSimulation simulation)
      throws Exception {
    bug.compileInto(folder);
    try (URLClassLoader loader = loaderWithBug()) {
      LongPredicate failsWithBug =
          (LongPredicate)
              loader
                  .loadClass(ScheduleFails.class.getName())
                  .getConstructor(String.class)
                  .newInstance(simulation.name());
      long seed =
          LongStream.iterate(0, each -> each + 1)
              .filter(each -> bug.scenarios().test(simulation.scenarioOf(each)))
              .limit(MAX_SCHEDULES)
              .filter(failsWithBug)
              .findFirst()
              .orElseThrow(() -> new AssertionError("no schedule notices a breach of: " + bug));
      assertThat(simulation.run(seed).violation()).as("seed %d without the bug", seed).isNull();
    }
  }

  /** Loads the whole class path afresh, with the compiled bug in front. */
  private URLClassLoader loaderWithBug() throws IOException {
    List<URL> classPath = new ArrayList<>(List.of(folder.toUri().toURL()));
    for (String entry : System.getProperty("java.class.path").split(File.pathSeparator)) {
      classPath.add(Path.of(entry).toUri().toURL());
    }
    return new URLClassLoader(classPath.toArray(URL[]::new), ClassLoader.getPlatformClassLoader());
  }
}
