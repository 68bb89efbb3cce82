package io.gradwire.internal.group;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Exchange;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.exchange.Rounds;
import io.gradwire.internal.membership.Applicant;
import io.gradwire.internal.membership.Roster;
import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.Quantities;
import java.time.Duration;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Runs rounds on the calling thread: feeds events to the protocol until the round is done, has
 * failed or is out of time. The first failure takes this member out of the group for good.
 */
final class Driver {
  /** How long a member that has failed waits for the others to hear why. */
  static final Duration LAST_WORDS = Duration.ofSeconds(1);

  private final Peers peers;
  private final Inbox inbox;
  private final Rounds rounds;
  private final Duration callTimeout;
  private final ReentrantLock lock = new ReentrantLock();
  private volatile boolean closed;
  private volatile @Nullable Throwable failure;

  Driver(Roster roster, int self, Peers peers, Inbox inbox, Duration callTimeout) {
    this.peers = peers;
    this.inbox = inbox;
    this.callTimeout = callTimeout;
    rounds =
        new Rounds(
            roster.view(),
            self,
            roster.members().stream().map(Applicant::toString).toList(),
            peers);
  }

  /** Runs one public call, if the group is intact and no other call is running. */
  <T> T call(Supplier<T> body) {
    boolean locked = lock.tryLock();
    try {
      if (closed) {
        throw new IllegalStateException("the communicator is closed");
      }
      if (!locked) {
        throw new IllegalStateException(
            "another thread is inside a call of this communicator; make one call at a time, in the"
                + " same order on every rank");
      }
      Throwable earlier = failure;
      if (earlier != null) {
        String message = "the group failed earlier: " + Addresses.reason(earlier);
        throw earlier instanceof MismatchException
            ? new MismatchException(message)
            : new GroupLostException(message);
      }
      return body.get();
    } finally {
      if (locked) {
        lock.unlock();
      }
    }
  }

  /** Runs something that must not overlap a call, after any that is running. */
  void betweenCalls(Runnable action) {
    lock.lock();
    try {
      action.run();
    } finally {
      lock.unlock();
    }
  }

  /** Runs work whose failure leaves this member out of step with the others, and so ends it. */
  <T> T orLeave(Supplier<T> work) {
    try {
      return work.get();
    } catch (RuntimeException | Error e) {
      leave(e);
      throw e;
    }
  }

  /** Runs one round, inside {@link #call}. */
  Rounds.Outcome run(Call call, Offer offer, Exchange exchange) {
    return orLeave(
        () -> {
          long deadlineNs = System.nanoTime() + callTimeout.toNanos();
          rounds.begin(call, offer, exchange);
          Rounds.Outcome outcome = rounds.advance();
          while (outcome == null) {
            for (Inbox.Event event = next(deadlineNs); event != null; event = inbox.poll()) {
              if (event instanceof Inbox.Received received) {
                rounds.deliver(peers.indexOf(received.rank()), received.parcel());
              } else if (event instanceof Inbox.Closed gone) {
                rounds.lost(peers.indexOf(gone.rank()), gone.reason());
              }
            }
            outcome = rounds.advance();
          }
          return outcome;
        });
  }

  private Inbox.Event next(long deadlineNs) {
    if (closed) {
      throw new GroupLostException(
          rounds.heading() + "the communicator was closed during the call");
    }
    try {
      long leftNs = deadlineNs - System.nanoTime();
      Inbox.Event event = leftNs > 0 ? inbox.await(leftNs) : null;
      if (event == null) {
        throw new GroupLostException(
            "%sno result after %s: %s; raise GRADWIRE_CALL_TIMEOUT if it is only slow"
                .formatted(rounds.heading(), Quantities.format(callTimeout), rounds.awaited()));
      }
      return event;
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new GroupLostException(
          rounds.heading() + "the call was interrupted, so this worker left the group");
    }
  }

  private void leave(Throwable cause) {
    if (failure != null) {
      return;
    }
    failure = cause;
    rounds.discard();
    try {
      rounds.abort(cause instanceof MismatchException, Addresses.reason(cause));
    } catch (IllegalStateException noMemory) {
      cause.addSuppressed(noMemory);
    } finally {
      peers.hangUp();
    }
  }

  boolean isIntact() {
    return !closed && failure == null;
  }

  /** Ends a running call, and then frees the network. */
  void close() {
    closed = true;
    inbox.wake();
    betweenCalls(
        () -> {
          // The peers may still need the end of our last round, however slow the link.
          peers.close(failure == null ? callTimeout : LAST_WORDS);
          rounds.discard();
          inbox.discard();
        });
  }
}
