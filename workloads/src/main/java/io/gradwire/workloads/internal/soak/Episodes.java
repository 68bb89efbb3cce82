package io.gradwire.workloads.internal.soak;

import io.gradwire.workloads.internal.soak.Fault.Kind;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;

/**
 * Draws faults from a seed. An episode strikes a whole group with one fault, or with several that
 * overlap, and spares one worker, so that the group's state outlives it.
 */
public final class Episodes {
  private static final int MOST_FAULTS = 3;
  private static final List<Kind> KINDS = List.of(Kind.values());

  private final Random random;
  private final int workers;
  private final Duration peerTimeout;

  /** First faults are dealt without replacement, so that a short run sees every kind. */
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
        // If it wakes before the view changes, it may be the one that stays in place of the spared.
        victims.remove(Integer.valueOf(rank));
      }
    }
    return faults;
  }

  /** A further fault comes during the change of view, or while the first victim joins again. */
  private Duration delay(boolean first) {
    return Duration.ofMillis(
        first ? random.nextInt(300, 1000) : random.nextInt(random.nextBoolean() ? 150 : 3000));
  }

  /**
   * A lone loss has its pause measured, which a JVM that starts on the same cores would lengthen.
   */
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
