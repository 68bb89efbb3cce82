package io.gradwire.testkit.internal.server;

import io.gradwire.testkit.internal.world.Fabric;
import io.gradwire.testkit.internal.world.Timeline;
import io.gradwire.testkit.internal.world.Violation;
import java.util.List;
import java.util.SplittableRandom;
import org.jspecify.annotations.Nullable;

/**
 * Runs schedules, each of which is a job on parameter servers and its faults, drawn from a seed.
 */
public final class ServerSimulation {
  /** Leaves the crashes to the seed. */
  public static final long NO_CRASH = -1;

  /**
   * How one schedule went.
   *
   * @param violation the promise that it broke, if any
   * @param stoppedBy what rightly kept the job from its end, if anything
   * @param pushes those that were acknowledged
   * @param restarts of servers, while the workers were at work
   * @param instants the messages and the writes to disks, before each of which a process can die
   * @param story the faults, joins and errors, in order
   */
  public record Run(
      long seed,
      @Nullable String violation,
      @Nullable String stoppedBy,
      int pushes,
      int restarts,
      long instants,
      List<String> story) {}

  private ServerSimulation() {}

  public static Run run(long seed) {
    return run(seed, true, NO_CRASH);
  }

  /**
   * Runs a seed's job with one fault only: whoever is about to send or write at that instant dies.
   */
  public static Run crashAt(long seed, long instant) {
    return run(seed, false, instant);
  }

  private static Run run(long seed, boolean withFaults, long fatalInstant) {
    SplittableRandom random = new SplittableRandom(seed);
    Scenario scenario = Scenario.draw(random);
    Timeline timeline = new Timeline();
    timeline.note(scenario.toString());
    Fabric fabric =
        new Fabric(timeline, random, Cluster.MACHINES, scenario.window(), scenario.latencyNs());
    fabric.crashAt(fatalInstant);
    Cluster cluster = new Cluster(fabric, scenario);
    String violation = null;
    String stoppedBy = null;
    try {
      stoppedBy = cluster.run(withFaults ? scenario.faults() : List.of());
    } catch (Violation | RuntimeException e) {
      violation = Violation.describe(e);
      timeline.note(violation);
    }
    return new Run(
        seed,
        violation,
        stoppedBy,
        cluster.judge.acknowledged(),
        cluster.restarts(),
        fabric.messages(),
        timeline.story());
  }
}
