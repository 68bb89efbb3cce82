package io.gradwire.testkit.internal;

import io.gradwire.testkit.internal.world.Fabric;
import io.gradwire.testkit.internal.world.Timeline;
import io.gradwire.testkit.internal.world.Violation;
import java.util.List;
import java.util.SplittableRandom;
import org.jspecify.annotations.Nullable;

/** Runs schedules, each of which is a job and its faults drawn from a seed. */
public final class Simulation {
  /** Leaves the crashes to the seed. */
  public static final long NO_CRASH = -1;

  /**
   * How one schedule went.
   *
   * @param violation the promise that it broke, if any
   * @param stoppedBy what rightly kept the job from its last round, if anything
   * @param story the faults, views and errors, in order
   */
  public record Run(
      long seed,
      @Nullable String violation,
      @Nullable String stoppedBy,
      int rounds,
      int views,
      long messages,
      List<String> story) {}

  private Simulation() {}

  public static Run run(long seed) {
    return run(seed, true, NO_CRASH);
  }

  /**
   * Runs a seed's job with one fault only: whoever is about to send the message of that number
   * dies.
   */
  public static Run crashAt(long seed, long message) {
    return run(seed, false, message);
  }

  private static Run run(long seed, boolean withFaults, long fatalMessage) {
    SplittableRandom random = new SplittableRandom(seed);
    Scenario drawn = Scenario.draw(random);
    Scenario scenario = withFaults ? drawn : drawn.withoutFaults();
    Timeline timeline = new Timeline();
    timeline.note(scenario.toString());
    Fabric fabric =
        new Fabric(timeline, random, scenario.size() + 1, scenario.window(), scenario.latencyNs());
    fabric.crashAt(fatalMessage);
    Cluster cluster = new Cluster(fabric, scenario);
    String violation = null;
    String stoppedBy = null;
    try {
      stoppedBy = cluster.run();
    } catch (Violation | RuntimeException e) {
      violation = Violation.describe(e);
    }
    if (violation != null) {
      timeline.note(violation);
    }
    return new Run(
        seed,
        violation,
        stoppedBy,
        cluster.rounds(),
        cluster.views(),
        fabric.messages(),
        timeline.story());
  }
}
