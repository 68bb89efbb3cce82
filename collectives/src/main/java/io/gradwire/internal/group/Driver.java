package io.gradwire.internal.group;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.internal.membership.Roster;
import io.gradwire.internal.protocol.Participant;
import io.gradwire.internal.protocol.Task;
import io.gradwire.internal.protocol.Transfer;
import io.gradwire.internal.watch.Watch;
import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.Quantities;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.BooleanSupplier;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Runs a {@link Participant} on real threads, feeding it the events of an {@link Inbox}. During a call the caller's thread runs it, so that a round needs no handoff between threads. Between calls a background thread runs it, so that a view change, a redial or a joiner never waits for this worker's next call. The first failure is permanent. */
final class Driver {
  private final Participant participant;
  private final Inbox inbox;
  private final Watch watch;

  /** Names the sub-group at the start of each error message. Empty for the world. */
  private final String heading;

  private final ReentrantLock engine = new ReentrantLock();
  private final Thread keeper = new Thread(this::keep, "gradwire-keeper");
  private volatile @Nullable String cancellation;
  private volatile @Nullable Throwable failure;

  /** Whether the failure has been thrown to a caller. The background thread may detect it first. */
  private volatile boolean told;

  /** The newest view while this worker is joining, and otherwise null. */
  private volatile @Nullable Roster approaching;

  private int viewed;

  Driver(Participant participant, Inbox inbox, String heading, Watch watch) {
    this.watch = watch;
    this.heading = heading;
    this.participant = participant;
    this.inbox = inbox;
    keeper.setDaemon(true);
  }

  void startKeeper() {
    keeper.start();
  }

  /** Waits for the background thread, which ends as soon as the event queue is closed. */
  void awaitKeeper() {
    try {
      keeper.join(Station.LAST_WORDS.toMillis());
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  private void keep() {
    while (!inbox.isClosed()) {
      try {
        inbox.awaitUrgent(Participant.TICK_NS);
      } catch (InterruptedException e) {
        engine.lock();
        try {
          fail(new GroupLostException("the communicator's background thread was interrupted"));
        } finally {
          engine.unlock();
        }
        return;
      }
      if (engine.tryLock()) {
        try {
          advance();
        } catch (RuntimeException | Error e) {
          fail(e);
        } finally {
          engine.unlock();
        }
      }
    }
  }

  private void advance() {
    inbox.drain();
    participant.advance();
    Roster roster = participant.roster();
    if (roster != null && roster.view() != viewed) {
      viewed = roster.view();
      watch.viewed(viewed, roster.ranks());
    }
    if (participant.isIn()) {
      approaching = null;
    } else if (roster != null || approaching == null) {
      approaching = roster != null ? roster : new Roster(1, List.of());
    }
  }

  @Nullable Roster approaching() {
    return approaching;
  }

  @Nullable Throwable failure() {
    return failure;
  }

  @Nullable Throwable thrownFailure() {
    return told ? failure : null;
  }

  boolean hasNews() {
    return failure != null && !told;
  }

  /** Throws if the group has failed. */
  void requireIntact() {
    Throwable earlier = failure;
    if (earlier != null) {
      String message =
          heading + (told ? "the group failed earlier: " : "") + Addresses.reason(earlier);
      told = true;
      throw earlier instanceof MismatchException
          ? new MismatchException(message)
          : new GroupLostException(message);
    }
  }

  /** Makes the current wait and all later ones fail with this reason. Null allows waits again. */
  void cancel(@Nullable String reason) {
    cancellation = reason;
    inbox.wake();
  }

  /**
   * Starts a task and waits for it. Any failure takes this worker out of the group, because the others may have finished the round that it could not.
   * @param remedy the advice at the end of the timeout's error message
   */
  <T> T await(Function<Participant, Task<T>> start, Duration timeout, String remedy) {
    engine.lock();
    try {
      inbox.setAttended(true);
      requireIntact();
      return orLeave(() -> pump(start.apply(participant), timeout, remedy));
    } finally {
      engine.unlock();
      inbox.setAttended(false);
    }
  }

  /** Starts a send or a receive on whichever thread runs the protocol next. */
  void start(Transfer transfer, BooleanSupplier overtakes) {
    inbox.post(
        () -> participant.start(transfer, overtakes),
        () ->
            transfer.end(
                new GroupLostException(
                    transfer.heading() + "the communicator was closed during the call")));
  }

  /** Takes this worker out of the group after an interrupt of a thread that is not running the protocol. Returns the exception to throw. */
  GroupLostException interrupted(String heading) {
    GroupLostException cause =
        new GroupLostException(heading + "the call was interrupted, so this worker left the group");
    abandon(cause);
    Thread.currentThread().interrupt();
    return cause;
  }

  /** Takes this worker out of the group, and sends the cause to the other members. */
  void abandon(GradwireException cause) {
    cancel(cause.getMessage());
    engine.lock();
    try {
      fail(cause);
      told = true;
    } finally {
      engine.unlock();
    }
  }

  /** Records that a caller has seen the failure, if any, other than through {@link #await}. */
  void markTold() {
    if (failure != null) {
      told = true;
    }
  }

  private <T> T pump(Task<T> task, Duration timeout, String remedy) {
    long startNs = System.nanoTime();
    while (true) {
      advance();
      T outcome = task.poll();
      if (outcome != null) {
        return outcome;
      }
      long nowNs = System.nanoTime();
      long leftNs = timeout.toNanos() - (nowNs - startNs);
      if (cancellation != null) {
        throw new GroupLostException(task.heading() + cancellation);
      }
      if (leftNs <= 0) {
        throw new GroupLostException(
            String.format(
                Locale.ROOT,
                "%sno result after %s: %s; %s",
                task.heading(),
                Quantities.format(timeout),
                participant.awaited(),
                remedy));
      }
      try {
        List<Integer> laggards = watch.isOn() ? participant.laggards() : List.of();
        inbox.runNext(participant.isBusy() ? 0 : Math.min(leftNs, Participant.TICK_NS));
        watch.waited(laggards, nowNs);
      } catch (InterruptedException e) {
        Thread.currentThread().interrupt();
        throw new GroupLostException(
            task.heading() + "the call was interrupted, so this worker left the group");
      }
    }
  }

  /** Runs work whose failure would leave this member out of step with the others. Such a failure takes the member out of the group. */
  <T> T orLeave(Supplier<T> work) {
    try {
      return work.get();
    } catch (RuntimeException | Error e) {
      engine.lock();
      try {
        fail(e);
      } finally {
        engine.unlock();
      }
      told = true;
      if (e instanceof GradwireException ours) {
        throw named(ours);
      }
      throw e;
    }
  }

  /** Returns the same failure with the sub-group's name in front of its message. */
  RuntimeException named(RuntimeException failed) {
    if (Addresses.reason(failed).startsWith(heading)) {
      return failed;
    }
    String message = heading + failed.getMessage();
    RuntimeException named;
    if (failed instanceof MismatchException) {
      named = new MismatchException(message);
    } else if (failed instanceof GroupLostException) {
      named = new GroupLostException(message);
    } else if (failed instanceof IllegalStateException) {
      named = new IllegalStateException(message, failed.getCause());
    } else {
      return failed;
    }
    named.setStackTrace(failed.getStackTrace());
    return named;
  }

  private void fail(Throwable cause) {
    if (failure == null) {
      failure = cause;
      watch.failed(Addresses.reason(cause));
      try {
        participant.abort(cause instanceof MismatchException, Addresses.reason(cause));
      } catch (IllegalStateException noMemory) {
        cause.addSuppressed(noMemory);
      }
    }
  }

  /** Closes every connection gracefully. */
  void hangUp() {
    engine.lock();
    try {
      participant.close();
    } finally {
      engine.unlock();
    }
  }
}
