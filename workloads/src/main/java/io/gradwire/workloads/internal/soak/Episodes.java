package io.gradwire.workloads.internal.soak;

import io.gradwire.workloads.internal.soak.Fault.Kind;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;

/** Generates the soak test's faults from a seed, one episode at a time. An episode starts with a complete group and injects one fault or several overlapping ones. It always spares one worker, so that the group's state survives. */
public final class Episodes {
  private static final int MOST_FAULTS = 3;
  private static final List<Kind> KINDS = List.of(Kind.values());

  private final Random random;
  private final int workers;
  private final Duration peerTimeout;

  /** Each episode's first fault is drawn without replacement, so that a short run sees every kind. */
  private final List<Kind> deck = new ArrayList<>();

  public Episodes(long seed, int workers, Duration peerTimeout) {
    random = new Random(seed);
    this.workers = workers;
    this.peerTimeout = peerTimeout;
  }

  public List<Fault> next() {
    if (deck.isEmpty()) {
      deck.addAll(KINDS);
      Collections.shuffle(deck, random);
    }
    List<Integer> victims = new ArrayList<>(IntStream.range(0, workers).boxed().toList());
    victims.remove(random.nextInt(workers));
    int count = random.nextInt(3) == 0 ? random.nextInt(2, MOST_FAULTS + 1) : 1;
    List<Fault> faults = new ArrayList<>();
    while (faults.size() < count && !victims.isEmpty()) {
      Kind kind = faults.isEmpty() ? deck.remove(0) : KINDS.get(random.nextInt(KINDS.size()));
      int rank = victims.get(random.nextInt(victims.size()));
      faults.add(new Fault(kind, rank, delay(faults.isEmpty()), length(kind, count == 1)));
      if (kind.freezes()) {
        // Do not target it again: if it resumes before the view changes, it may stay in the group
        // in place of the spared worker.
        victims.remove(Integer.valueOf(rank));
      }
    }
    return faults;
  }

  /** Later faults are timed to land during the view change, or while the first target rejoins. */
  private Duration delay(boolean first) {
    return Duration.ofMillis(
        first ? random.nextInt(300, 1000) : random.nextInt(random.nextBoolean() ? 150 : 3000));
  }

  /** A single killed worker restarts after a delay, because a JVM that starts on the same cores would lengthen the pause that is being measured. */
  private Duration length(Kind kind, boolean alone) {
    return switch (kind) {
      case KILLED, TERMINATED -> Duration.ofMillis(alone ? 500 : 0);
      case SHORT_FROZEN -> timeouts(0.1, 0.6);
      case LONG_FROZEN -> timeouts(1, 1.5).plusSeconds(1);
      case COORDINATOR_KILLED -> timeouts(0, 1.5);
    };
  }

  private Duration timeouts(double least, double most) {
    return Duration.ofMillis(
        Math.round(random.nextDouble(least, most) * (double) peerTimeout.toMillis()));
  }
}
