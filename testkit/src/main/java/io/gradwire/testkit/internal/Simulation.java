package io.gradwire.testkit.internal;

import io.gradwire.testkit.internal.world.Fabric;
import io.gradwire.testkit.internal.world.Timeline;
import io.gradwire.testkit.internal.world.Violation;
import java.util.List;
import java.util.SplittableRandom;
import org.jspecify.annotations.Nullable;

/** The entry point of the fault simulation of collectives, for the {@code simulate} command and for tests. It runs one schedule: a job and its faults, drawn from a seed. */
public final class Simulation {
  /** The message number for which {@link #crashAt} crashes no process. */
  public static final long NO_CRASH = -1;

  /**
   * The result of one schedule.
   *
   * @param violation the promise that was broken, or null
   * @param stoppedBy the valid reason why the job stopped before its last round, or null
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

  /** Runs a seed's job with a single fault: the process that is about to send the message with the given number crashes. */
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
