package io.gradwire.training.internal.local;

import io.gradwire.GradwireException;
import io.gradwire.Round;
import io.gradwire.internal.group.GroupCommunicator;
import java.time.Duration;
import java.util.Optional;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * The exchange of local updates that runs behind the training steps, and the latest one that the
 * training thread has waited for. Only the training thread may call.
 */
final class LocalSgdBackgroundExchange {
  private final GroupCommunicator world;
  private boolean pending;
  private volatile @Nullable Round finishedRound;
  private volatile @Nullable Throwable failure;
  private @Nullable Round lastRound;
  private long waitedNs;

  LocalSgdBackgroundExchange(GroupCommunicator world) {
    this.world = world;
  }

  /** Runs a round on the communicator's thread. {@code onEnd} runs however it ends. */
  @SuppressWarnings("FutureReturnValueIgnored") // The outcome is stored in fields.
  void start(Supplier<Round> round, Runnable onEnd) {
    try {
      world.runAsync(() -> run(round, onEnd));
    } catch (RuntimeException e) {
      onEnd.run();
      throw e;
    }
    pending = true;
  }

  private boolean run(Supplier<Round> round, Runnable onEnd) {
    try {
      finishedRound = round.get();
    } catch (RuntimeException | Error e) {
      failure = e;
    } finally {
      onEnd.run();
    }
    return true;
  }

  /** Waits for the running round, if there is one, and rethrows its failure. */
  void await() {
    if (!pending) {
      return;
    }
    long startNs = System.nanoTime();
    world.awaitAsyncCalls();
    waitedNs += System.nanoTime() - startNs;
    pending = false;
    Throwable thrown = failure;
    failure = null;
    if (thrown instanceof Error error) {
      throw error;
    } else if (thrown instanceof GradwireException failed) {
      // The background thread's stack does not show where the program was.
      failed.fillInStackTrace();
      throw failed;
    } else if (thrown != null) {
      throw (RuntimeException) thrown;
    }
    lastRound = finishedRound;
  }

  /** Counts the time of an exchange that ran on the training thread. */
  void countWait(long timeNs) {
    waitedNs += timeNs;
  }

  /** Reports a round that ran on the training thread. */
  void report(Round round) {
    lastRound = round;
  }

  /** Like {@link #report}, but only at the next {@link #await}, as for a background round. */
  void reportLater(Round round) {
    finishedRound = round;
    pending = true;
  }

  Optional<Round> lastRound() {
    return Optional.ofNullable(lastRound);
  }

  Duration timeWaited() {
    return Duration.ofNanos(waitedNs);
  }
}
