package io.gradwire.experiments.simulation.collectives;

import io.gradwire.experiments.simulation.world.InvariantViolation;
import io.gradwire.experiments.simulation.world.SimNetwork;
import io.gradwire.experiments.simulation.world.SimScheduler;
import java.util.List;
import java.util.SplittableRandom;
import org.jspecify.annotations.Nullable;

/**
 * The entry point of the fault simulation of collectives, for the {@code simulate} command and for
 * tests. It runs one schedule: a job and its faults, drawn from a seed.
 */
public final class FaultSimulation {
  /** The message number for which {@link #crashAt} crashes no process. */
  public static final long NO_CRASH = -1;

  /**
   * The result of one schedule.
   *
   * @param violation the promise that was broken, or null
   * @param stoppedBy the valid reason why the job stopped before its last round, or null
   * @param eventLog the faults, views and errors, in order
   */
  public record ScheduleResult(
      long seed,
      @Nullable String violation,
      @Nullable String stoppedBy,
      int rounds,
      int views,
      long messages,
      List<String> eventLog) {}

  private FaultSimulation() {}

  public static ScheduleResult run(long seed) {
    return run(seed, true, NO_CRASH);
  }

  /**
   * Runs a seed's job with a single fault: the process that is about to send the message with the
   * given number crashes.
   */
  public static ScheduleResult crashAt(long seed, long message) {
    return run(seed, false, message);
  }

  private static ScheduleResult run(long seed, boolean withFaults, long fatalMessage) {
    SplittableRandom random = new SplittableRandom(seed);
    JobScenario drawn = JobScenario.draw(random);
    JobScenario scenario = withFaults ? drawn : drawn.withoutFaults();
    SimScheduler scheduler = new SimScheduler();
    scheduler.log(scenario.toString());
    SimNetwork network =
        new SimNetwork(
            scheduler, random, scenario.size() + 1, scenario.window(), scenario.latencyNs());
    network.crashAt(fatalMessage);
    SimJob job = new SimJob(network, scenario);
    String violation = null;
    String stoppedBy = null;
    try {
      stoppedBy = job.run();
    } catch (InvariantViolation | RuntimeException e) {
      violation = InvariantViolation.describe(e);
    }
    if (violation != null) {
      scheduler.log(violation);
    }
    return new ScheduleResult(
        seed,
        violation,
        stoppedBy,
        job.roundCount(),
        job.viewCount(),
        network.messageCount(),
        scheduler.eventLog());
  }
}
