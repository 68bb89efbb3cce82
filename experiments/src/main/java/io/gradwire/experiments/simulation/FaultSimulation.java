package io.gradwire.experiments.simulation;

import io.gradwire.experiments.invariants.InvariantViolation;
import io.gradwire.experiments.simulation.collectives.CollectivesScenario;
import io.gradwire.experiments.simulation.server.ServerScenario;
import io.gradwire.experiments.simulation.world.FaultInjector;
import io.gradwire.experiments.simulation.world.SimFault;
import io.gradwire.experiments.simulation.world.SimJob;
import io.gradwire.experiments.simulation.world.SimNetwork;
import io.gradwire.experiments.simulation.world.SimScenario;
import java.util.List;
import java.util.SplittableRandom;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** Runs one schedule of a protocol: a job and its faults, drawn from a seed. */
public enum FaultSimulation {
  COLLECTIVES,
  SERVER;

  /** The instant for which {@link #crashAt} crashes no process. */
  public static final long NO_CRASH = -1;

  /**
   * The result of one schedule.
   *
   * @param violation the promise that was broken, or null
   * @param stoppedBy the valid reason why the job stopped before its end, or null
   * @param work the rounds of collectives, or the acknowledged pushes
   * @param changes the views of collectives, or the restarts of servers during training
   * @param instants the number of messages and disk writes; a process can die before each
   * @param eventLog the faults, changes of membership and errors, in order
   */
  public record ScheduleResult(
      long seed,
      @Nullable String violation,
      @Nullable String stoppedBy,
      long work,
      long changes,
      long instants,
      List<String> eventLog) {}

  /** Draws a seed's scenario without running it. */
  public SimScenario scenarioOf(long seed) {
    return draw(new SplittableRandom(seed));
  }

  private SimScenario draw(SplittableRandom random) {
    return this == SERVER ? ServerScenario.draw(random) : CollectivesScenario.draw(random);
  }

  public ScheduleResult run(long seed) {
    return run(seed, this::draw, true, NO_CRASH);
  }

  /** Runs a schedule of collectives with this many workers, where a seed alone has 2 to 5. */
  public static ScheduleResult runCollectives(long seed, int workers) {
    return run(seed, random -> CollectivesScenario.draw(workers, random), true, NO_CRASH);
  }

  /**
   * Runs a seed's job with a single fault: the process that is about to send or write at that
   * instant dies.
   */
  public ScheduleResult crashAt(long seed, long instant) {
    return run(seed, this::draw, false, instant);
  }

  private static ScheduleResult run(
      long seed,
      Function<SplittableRandom, SimScenario> scenarios,
      boolean withFaults,
      long fatalInstant) {
    SplittableRandom random = new SplittableRandom(seed);
    SimScenario scenario = scenarios.apply(random);
    SimNetwork network = new SimNetwork(scenario, random, fatalInstant);
    network.scheduler.log(scenario.toString());
    List<SimFault> faults = withFaults ? scenario.faults() : List.of();
    SimJob job = scenario.createJob(network, new FaultInjector(network, scenario, faults));
    String violation = null;
    String stoppedBy = null;
    try {
      stoppedBy = job.run();
    } catch (InvariantViolation | RuntimeException e) {
      violation = InvariantViolation.describe(e);
      network.scheduler.log(violation);
    }
    return new ScheduleResult(
        seed,
        violation,
        stoppedBy,
        job.workDone(),
        job.changes(),
        network.messageCount(),
        network.scheduler.eventLog());
  }
}
