package io.gradwire.experiments.soak;

import io.gradwire.experiments.soak.SoakFault.Kind;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;

/**
 * Generates the soak test's faults from a seed, one episode at a time. An episode starts with a
 * complete group and injects one fault or several overlapping ones. It always spares one worker, so
 * that the group's state survives.
 */
public final class SoakFaultGenerator {

  private static final List<Kind> KINDS = List.of(Kind.values());

  private final Random random;
  private final int workers;
  private final int maxFaults;
  private final Duration peerTimeout;

  /**
   * Each episode's first fault is drawn without replacement, so that a short run sees every kind.
   */
  private final List<Kind> remainingKinds = new ArrayList<>();

  public SoakFaultGenerator(long seed, int workers, Duration peerTimeout, int maxFaults) {
    this.maxFaults = maxFaults;
    random = new Random(seed);
    this.workers = workers;
    this.peerTimeout = peerTimeout;
  }

  public List<SoakFault> nextEpisode() {
    if (remainingKinds.isEmpty()) {
      remainingKinds.addAll(KINDS);
      Collections.shuffle(remainingKinds, random);
    }
    List<Integer> targets = new ArrayList<>(IntStream.range(0, workers).boxed().toList());
    targets.remove(random.nextInt(workers));
    int count = random.nextInt(3) == 0 && maxFaults > 1 ? random.nextInt(2, maxFaults + 1) : 1;
    List<SoakFault> faults = new ArrayList<>();
    while (faults.size() < count && !targets.isEmpty()) {
      Kind kind =
          faults.isEmpty() ? remainingKinds.remove(0) : KINDS.get(random.nextInt(KINDS.size()));
      int rank = targets.get(random.nextInt(targets.size()));
      faults.add(new SoakFault(kind, rank, delay(faults.isEmpty()), length(kind, count == 1)));
      if (kind.freezes()) {
        // Do not target it again: if it resumes before the view changes, it may stay in the group
        // in place of the spared worker.
        targets.remove(Integer.valueOf(rank));
      }
    }
    return faults;
  }

  /** Later faults are timed to land during the view change, or while the first target rejoins. */
  private Duration delay(boolean first) {
    return Duration.ofMillis(
        first ? random.nextInt(300, 1000) : random.nextInt(random.nextBoolean() ? 150 : 3000));
  }

  /**
   * A single killed worker restarts after a delay, because a JVM that starts on the same cores
   * would lengthen the pause that is being measured.
   */
  private Duration length(Kind kind, boolean alone) {
    return switch (kind) {
      case KILLED, TERMINATED -> Duration.ofMillis(alone ? 500 : 0);
      case SHORT_FROZEN -> randomPeerTimeouts(0.1, 0.6);
      case LONG_FROZEN -> randomPeerTimeouts(1, 1.5).plusSeconds(1);
      case COORDINATOR_KILLED -> randomPeerTimeouts(0, 1.5);
    };
  }

  private Duration randomPeerTimeouts(double min, double max) {
    return Duration.ofMillis(
        Math.round(random.nextDouble(min, max) * (double) peerTimeout.toMillis()));
  }
}
