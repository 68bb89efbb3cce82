package io.gradwire.internal.group;

import io.gradwire.Communicator;
import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.internal.protocol.Departure;
import io.gradwire.internal.settings.Settings;
import java.time.Duration;
import java.util.Optional;
import java.util.function.Supplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Implements {@code leave} and {@code close} for a {@link Member}. */
final class Exit {
  private static final Logger LOG = LoggerFactory.getLogger(Exit.class);

  private final Settings settings;
  private final int rank;
  private final Station station;
  private final Family family;
  private final Driver driver;
  private final Turns turns;
  private final Runnable owned;
  private boolean freed;
  private volatile boolean hasResult;

  /** {@code owned} frees everything that the member holds apart from its network. */
  Exit(
      Settings settings,
      int rank,
      Station station,
      Family family,
      Driver driver,
      Turns turns,
      Runnable owned) {
    this.settings = settings;
    this.rank = rank;
    this.station = station;
    this.family = family;
    this.driver = driver;
    this.turns = turns;
    this.owned = owned;
  }

  /** Records that the program has received a round's result, which an eviction would put in doubt. */
  void gotResult() {
    hasResult = true;
  }

  /** See {@link Communicator#leave}. */
  boolean leave(Duration limit) {
    long startNs = System.nanoTime();
    Supplier<Boolean> departure =
        () -> {
          boolean intact = !turns.hasEnded() && driver.failure() == null;
          turns.end(family.heading() + "this worker has left the group");
          Departure.Outcome outcome = null;
          try {
            outcome = intact ? depart(true, limit.minusNanos(System.nanoTime() - startNs)) : null;
          } catch (GradwireException e) {
            LOG.warn("Rank {} left, but {}", rank, e.getMessage());
          }
          if (outcome == Departure.Outcome.HANDED_OVER) {
            LOG.info("Rank {} has left the group, and handed its residuals to a member", rank);
          } else if (outcome == Departure.Outcome.NO_HEIR) {
            LOG.warn("Rank {} has left the group, but no member has taken its residuals", rank);
          } else if (outcome == Departure.Outcome.LEFT) {
            LOG.info("Rank {} has left the group", rank);
          }
          return (outcome == Departure.Outcome.LEFT && settings.isElastic())
              || outcome == Departure.Outcome.HANDED_OVER;
        };
    try {
      Optional<Boolean> left = turns.next(limit, departure);
      if (left.isPresent()) {
        return left.get();
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
    turns.end(family.heading() + "this worker has left the group");
    driver.cancel("this worker left the group during the call");
    turns.between(driver::hangUp);
    return false;
  }

  private Departure.Outcome depart(boolean bequeaths, Duration timeout) {
    try {
      return driver.await(
          participant -> participant.leave(bequeaths),
          timeout.isNegative() ? Duration.ZERO : timeout,
          "allow more time");
    } finally {
      driver.hangUp();
    }
  }

  /** See {@link Communicator#close}. */
  void close() {
    boolean left = turns.hasEnded();
    turns.end(family.heading() + "the communicator is closed");
    // close() runs at the end of a try block, and must not cut short a residual handover that
    // leave() is running on another thread.
    if (!left) {
      driver.cancel("the communicator was closed during the call");
    }
    family.close(() -> free(left));
  }

  private void free(boolean left) {
    turns.between(
        () -> {
          if (freed) {
            return;
          }
          freed = true;
          driver.cancel(null);
          // An earlier interrupt must not keep our last round from the peers; only a new one ends
          // the wait.
          boolean interrupted = Thread.interrupted();
          try {
            if (!left && (driver.failure() == null || driver.hasNews())) {
              finish();
            }
          } finally {
            driver.hangUp();
            boolean inOrder = driver.failure() == null && !left;
            station.close(
                inOrder ? settings.transport().peerTimeout() : Station.LAST_WORDS,
                settings.isElastic(),
                inOrder);
            family.closed(inOrder ? station.incarnation() : 0);
            driver.awaitKeeper();
            owned.run();
            if (interrupted) {
              Thread.currentThread().interrupt();
            }
          }
        });
  }

  /** Waits until the last round is final. Only an elastic group redoes rounds, so only there can a worker exit with a result that the others replace. */
  private void finish() {
    try {
      if (depart(false, settings.callTimeout()) == Departure.Outcome.EVICTED && hasResult) {
        throw new GroupLostException(
            family.heading()
                + "rank "
                + rank
                + " was evicted before it closed, so its last result may not be the group's; use a"
                + " member's, and raise GRADWIRE_PEER_TIMEOUT if this worker was only slow");
      }
    } catch (GradwireException e) {
      // A worker that trains through parameter servers may never join its group, and then loses
      // nothing when the group ends.
      if (settings.isElastic() && (hasResult || !settings.servers().areSet())) {
        throw e;
      }
      LOG.debug("Closing without every peer's confirmation", e);
    }
  }
}
