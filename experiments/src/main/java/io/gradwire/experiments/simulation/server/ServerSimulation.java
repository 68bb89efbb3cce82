package io.gradwire.experiments.simulation.server;

import io.gradwire.experiments.simulation.world.InvariantViolation;
import io.gradwire.experiments.simulation.world.SimNetwork;
import io.gradwire.experiments.simulation.world.SimScheduler;
import java.util.List;
import java.util.SplittableRandom;
import org.jspecify.annotations.Nullable;

/**
 * The entry point of the parameter server's fault simulation, for tests and {@code gradwire
 * simulate}. It runs one schedule: a job and its faults, drawn from a seed.
 */
public final class ServerSimulation {
  /** The value for no crash at a fixed instant. */
  public static final long NO_CRASH = -1;

  /**
   * The result of one schedule.
   *
   * @param violation the promise that was broken, or null
   * @param stoppedBy the legitimate reason why the job did not finish, or null
   * @param pushes how many pushes were acknowledged
   * @param restarts how many times a server restarted while the workers trained
   * @param instants the number of messages and disk writes; a process can die before each
   * @param eventLog the faults, joins and errors, in order
   */
  public record Run(
      long seed,
      @Nullable String violation,
      @Nullable String stoppedBy,
      int pushes,
      int restarts,
      long instants,
      List<String> eventLog) {}

  private ServerSimulation() {}

  public static Run run(long seed) {
    return run(seed, true, NO_CRASH);
  }

  /**
   * Runs a seed's job with a single fault: the process that is about to send or write at that
   * instant dies.
   */
  public static Run crashAt(long seed, long instant) {
    return run(seed, false, instant);
  }

  private static Run run(long seed, boolean withFaults, long fatalInstant) {
    SplittableRandom random = new SplittableRandom(seed);
    ServerScenario scenario = ServerScenario.draw(random);
    SimScheduler scheduler = new SimScheduler();
    scheduler.log(scenario.toString());
    SimNetwork network =
        new SimNetwork(
            scheduler, random, SimServerCluster.MACHINES, scenario.window(), scenario.latencyNs());
    network.crashAt(fatalInstant);
    SimServerCluster cluster = new SimServerCluster(network, scenario);
    String violation = null;
    String stoppedBy = null;
    try {
      stoppedBy = cluster.run(withFaults ? scenario.faults() : List.of());
    } catch (InvariantViolation | RuntimeException e) {
      violation = InvariantViolation.describe(e);
      scheduler.log(violation);
    }
    return new Run(
        seed,
        violation,
        stoppedBy,
        cluster.valueChecker.acknowledgedCount(),
        cluster.restarts(),
        network.messageCount(),
        scheduler.eventLog());
  }
}
