package io.gradwire.internal.membership;

import static java.util.Objects.requireNonNull;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.IncompatiblePeerException;
import io.gradwire.transport.internal.Parcel;
import io.gradwire.transport.internal.Quantities;
import io.gradwire.transport.internal.Transport;
import java.net.UnknownHostException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.IntConsumer;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Joins through our own coordinator, dialling again until it is up. Used once. */
final class CoordinatorClient implements Membership {
  private static final Logger LOG = LoggerFactory.getLogger(CoordinatorClient.class);
  private static final long FIRST_PAUSE_MS = 10;
  private static final long LONGEST_PAUSE_MS = 500;
  private static final long REMINDER_NS = TimeUnit.SECONDS.toNanos(10);

  /**
   * How long the group may still take once a worker was turned away. That worker was probably meant
   * to be a member; if it was a stray one, the right one gets this chance.
   */
  private static final long GRACE_NS = TimeUnit.SECONDS.toNanos(5);

  private final Transport transport;
  private final Endpoint coordinator;
  private final int size;
  private final Duration timeout;
  private long deadlineNs;
  private long remindAtNs;
  private String status;
  private String trouble = "";

  CoordinatorClient(Transport transport, Endpoint coordinator, int size, Duration timeout) {
    this.transport = transport;
    this.coordinator = coordinator;
    this.size = size;
    this.timeout = timeout;
    status = name() + " did not answer";
  }

  private String name() {
    return "rank 0 (the coordinator, " + coordinator + ")";
  }

  @Override
  public Roster join(Applicant self, IntConsumer onLeft) throws InterruptedException {
    deadlineNs = System.nanoTime() + timeout.toNanos();
    remindAtNs = System.nanoTime() + REMINDER_NS;
    for (long pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(LONGEST_PAUSE_MS, 2 * pauseMs)) {
      Roster roster = attempt(self, new Answers(onLeft));
      if (roster != null) {
        return reachable(roster, self);
      }
      TimeUnit.NANOSECONDS.sleep(Math.min(patienceNs(), TimeUnit.MILLISECONDS.toNanos(pauseMs)));
    }
  }

  /** Returns null if it is worth trying again. */
  private @Nullable Roster attempt(Applicant self, Answers answers) throws InterruptedException {
    try {
      byte[] greeting = new Control.Join(size, self).encode();
      CompletableFuture<Connection> dialled =
          transport.dial(coordinator.resolve(), greeting, answers);
      await(dialled);
      return awaitView(answers);
    } catch (UnknownHostException e) {
      status = "MASTER_ADDR \"" + coordinator.host() + "\" does not resolve";
    } catch (ExecutionException e) {
      status = name() + " " + Addresses.reason(requireNonNull(e.getCause()));
      if (e.getCause() instanceof IncompatiblePeerException) {
        throw new MismatchException("cannot join: " + status);
      }
    }
    return null;
  }

  private void await(Future<Connection> dialled) throws InterruptedException, ExecutionException {
    while (true) {
      try {
        dialled.get(patienceNs(), TimeUnit.NANOSECONDS);
        return;
      } catch (TimeoutException e) {
        LOG.trace("Still dialling {}", coordinator);
      }
    }
  }

  private @Nullable Roster awaitView(Answers answers) throws InterruptedException {
    while (true) {
      Optional<Control> next = answers.queue.poll(patienceNs(), TimeUnit.NANOSECONDS);
      if (next == null) {
        continue;
      }
      Control message =
          next.orElseThrow(() -> failure(name() + " " + answers.endReason + ", while " + status));
      if (message instanceof Control.Welcome welcome) {
        return welcome.roster();
      } else if (message instanceof Control.Refusal refusal) {
        throw new MismatchException("cannot join: " + refusal.reason());
      } else if (message instanceof Control.Waiting waiting) {
        note(waiting);
      } else {
        status = name() + " still serves a group that has formed already";
        return null;
      }
    }
  }

  private void note(Control.Waiting waiting) {
    status =
        waiting.absent().stream().map(rank -> "rank " + rank).collect(Collectors.joining(", "))
            + (waiting.absent().size() == 1 ? " has" : " have")
            + " not joined";
    if (trouble.isEmpty() && !waiting.trouble().isEmpty()) {
      long now = System.nanoTime();
      deadlineNs = now + Math.min(deadlineNs - now, GRACE_NS);
    }
    trouble = waiting.trouble();
  }

  /** How long the next wait may be. It throws at the deadline, and logs while the wait is long. */
  private long patienceNs() {
    long now = System.nanoTime();
    if (deadlineNs - now <= 0) {
      throw failure("after " + Quantities.format(timeout) + ", " + status);
    }
    if (remindAtNs - now <= 0) {
      LOG.warn("Waiting for the group to form: {}", status);
      remindAtNs = now + REMINDER_NS;
    }
    return Math.min(deadlineNs - now, remindAtNs - now);
  }

  private GradwireException failure(String cause) {
    if (!trouble.isEmpty()) {
      return new MismatchException("the group did not form: " + status + ", and " + trouble);
    }
    return new GroupLostException(
        "the group did not form: %s; start all %d ranks with the same MASTER_ADDR and MASTER_PORT, or raise GRADWIRE_JOIN_TIMEOUT"
            .formatted(cause, size));
  }

  /** Members that the coordinator sees on loopback run on its machine, so we dial them there. */
  private Roster reachable(Roster roster, Applicant self) {
    if (!roster.ranks().equals(IntStream.range(0, size).boxed().toList())
        || roster.members().get(self.rank()).incarnation() != self.incarnation()) {
      throw new GroupLostException("cannot join: " + name() + " sent a view without this worker");
    }
    List<Applicant> members = new ArrayList<>();
    for (Applicant member : roster.members()) {
      Endpoint address = member.address();
      boolean beside = address.isLoopback() && !coordinator.isLoopback();
      members.add(
          beside
              ? new Applicant(
                  member.rank(),
                  member.incarnation(),
                  new Endpoint(coordinator.host(), address.port()))
              : member);
    }
    return new Roster(roster.view(), members);
  }

  /** Hands the coordinator's messages to the joining thread. An empty one is the end. */
  private static final class Answers implements Connection.Listener {
    final BlockingQueue<Optional<Control>> queue = new LinkedBlockingQueue<>();
    private final IntConsumer onLeft;
    volatile String endReason = "";
    private boolean welcomed;

    Answers(IntConsumer onLeft) {
      this.onLeft = onLeft;
    }

    @Override
    public void received(Parcel parcel) {
      try (parcel) {
        Control message = Control.decode(parcel.bytes());
        if (message instanceof Control.Left left) {
          onLeft.accept(left.rank());
        } else if (!welcomed) {
          welcomed = message instanceof Control.Welcome;
          // Only the latest news of who is absent matters, which keeps the queue short.
          queue.removeIf(queued -> queued.orElse(null) instanceof Control.Waiting);
          queue.add(Optional.of(message));
        }
      }
    }

    @Override
    public void closed(String reason) {
      endReason = reason;
      queue.add(Optional.empty());
    }
  }
}
