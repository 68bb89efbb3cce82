package io.gradwire.internal.protocol;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.membership.Applicant;
import io.gradwire.internal.membership.Charter;
import io.gradwire.internal.membership.Membership;
import io.gradwire.internal.membership.Roster;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.wire.Network;
import io.gradwire.transport.internal.Connection;
import java.util.List;
import java.util.Optional;
import java.util.function.BooleanSupplier;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A worker's side of the group protocol, across all its incarnations. After an eviction it drops its state and joins again as a new incarnation, inside whatever call it is making. One thread at a time may use it. */
public final class Participant {
  /** The longest allowed interval between calls of {@link #advance}. */
  public static final long TICK_NS = 50_000_000;

  private static final Logger LOG = LoggerFactory.getLogger(Participant.class);

  private final Charter charter;
  private final Network network;
  private final Estate estate;
  private final Membership.Authority authority;
  private final Endpoint address;
  private final Trail trail = new Trail();
  private final Leadership leadership = new Leadership();
  private final Pairing pairing;
  private Incarnation life;
  private long tickAtNs;
  private long bytesSent;

  /** Whether this worker has been part of a group, and so must not form a new one. */
  private boolean joined;

  private boolean hasStaleState;

  /** Whether this worker has been evicted, and has finished no round since. */
  private boolean evicted;

  private boolean leaving;
  private boolean closed;

  /** Makes the error for a transfer that starts after this worker has left or closed. */
  private Function<Transfer, RuntimeException> refusal = Participant::gone;

  /** Asks to join the group. {@code address} is where the peers dial this worker. */
  public Participant(
      Charter charter,
      Network network,
      Estate estate,
      Membership.Authority authority,
      int rank,
      Endpoint address) {
    this.charter = charter;
    this.network = network;
    this.estate = estate;
    this.authority = authority;
    this.address = address;
    pairing = new Pairing(charter.isElastic());
    life = incarnate(rank);
  }

  private Incarnation incarnate(int rank) {
    Applicant self = new Applicant(rank, network.newIncarnation(), address, charter.site());
    return new Incarnation(
        charter, network, estate, trail, pairing, leadership, authority, self, !joined);
  }

  /** Handles an incoming connection from a peer. */
  public Connection.Listener accepted(Connection connection, byte[] greeting) {
    return life.mesh.accepted(connection, greeting);
  }

  /**
   * Acts on the received events and on the timers.
   * @throws GradwireException if the group is lost
   */
  public void advance() {
    if (closed) {
      return;
    }
    long nowNs = network.nowNs();
    if (nowNs >= tickAtNs) {
      tickAtNs = nowNs + TICK_NS / 2;
      life.tick();
    }
    life.advance();
    String end = life.end();
    if (end != null && !leaving) {
      startAgain(end);
    }
  }

  private void startAgain(String reason) {
    if (life.wasMember() && !charter.isElastic()) {
      throw new GroupLostException(life.self() + " is out of the group: " + reason);
    }
    if (life.isIn()) {
      LOG.warn(
          "{}{} was evicted, since {}; it drops its state and joins again",
          charter.terms().heading(),
          life.self(),
          reason);
      hasStaleState = true;
      evicted = true;
    }
    life.courier.fail(
        transfer ->
            new IllegalStateException(
                transfer.heading() + "this worker was evicted, since " + reason));
    life.close();
    leadership.evicted();
    life = incarnate(rank());
  }

  /** Whether the running task has more to do without waiting for anything. */
  public boolean isBusy() {
    Arrival arrival = life.arrival();
    return arrival != null && arrival.isBusy() && !life.wasMember();
  }

  public int rank() {
    return life.self().rank();
  }

  public Leadership leadership() {
    return leadership;
  }

  /** Whether this worker is a member that may begin a round, and is not still joining. */
  public boolean isIn() {
    return life.isIn() && life.end() == null;
  }

  /** Returns the ranks for which the running call is waiting. */
  public List<Integer> laggards() {
    return life.sequence.laggards();
  }

  /** Returns the newest view that this worker has received. */
  public @Nullable Roster roster() {
    return life.roster();
  }

  /** Returns the bytes that the latest call sent. Only polling a task changes it. */
  public long bytesSent() {
    return bytesSent;
  }

  /** Describes what the running task is waiting for, for an error message. */
  public String awaited() {
    return life.awaited();
  }

  /** Waits until this worker is a member of a new group, or a joiner connected to a running one. The result is the view. */
  public Task<Roster> join() {
    Patience patience = new Patience(charter, network);
    return new Task<>() {
      @Override
      public @Nullable Roster poll() {
        Arrival arrival = life.arrival();
        joined = life.sequence.isRecovered() || (arrival != null && arrival.host.tether.isUp());
        if (!joined) {
          life.requireHope(this::heading);
          patience.awaitGroup(life);
        }
        return joined ? life.roster() : null;
      }

      @Override
      public String heading() {
        return "the group did not form: ";
      }
    };
  }

  /** Brings a joiner's models up to date, without joining the view. */
  public Task<Boolean> catchUp() {
    Patience patience = new Patience(charter, network);
    return new Task<>() {
      @Override
      public @Nullable Boolean poll() {
        boolean done = life.isIn() || approach(null, patience, this);
        return done ? true : null;
      }

      @Override
      public String heading() {
        return "cannot join: ";
      }
    };
  }

  /** See {@link GroupStop}. */
  public Task<Boolean> stopGroup(String reason) {
    return new GroupStop(() -> life.arrival(), reason);
  }

  /** Takes one step towards joining at the given call. Returns whether the models have caught up. */
  private boolean approach(@Nullable Call door, Patience patience, Task<?> task) {
    dropStaleState();
    Arrival arrival = life.arrival();
    boolean caughtUp = false;
    if (arrival != null && !arrival.hasTicket()) {
      caughtUp = arrival.catchUp(life.self());
      if (arrival.hasTicket()) {
        life.membership.enter();
      } else if (caughtUp
          && door != null
          && life.peers().stream().allMatch(peer -> peer.tether.isUp())) {
        // Joining without a link to some member would only get one of the two evicted.
        arrival.knock(door, trail);
      }
    }
    life.requireHope(task::heading);
    patience.awaitEntry(life, task::heading);
    return caughtUp;
  }

  private void dropStaleState() {
    if (hasStaleState) {
      hasStaleState = false;
      estate.forget();
    }
  }

  /** Makes one collective call, after joining the group if necessary. */
  public Task<Result> run(Request request) {
    return new Calling(request);
  }

  /** Makes a call that the group makes only once. The result is empty if this worker is not a member, or is evicted during the call. */
  @SuppressWarnings({"NullableOptional", "OptionalNotPresent"}) // A task returns null for "not yet".
  public Task<Optional<Result>> attempt(Request request) {
    Task<Result> calling = run(request);
    return new Task<>() {
      @Override
      public @Nullable Optional<Result> poll() {
        if (!life.isIn()) {
          return Optional.empty();
        }
        Result result = calling.poll();
        return result == null ? null : Optional.of(result);
      }

      @Override
      public String heading() {
        return calling.heading();
      }
    };
  }

  private final class Calling implements Task<Result> {
    private final Request request;
    private final Patience patience = new Patience(charter, network);
    private @Nullable Incarnation caller;
    private boolean stale;

    Calling(Request request) {
      this.request = request;
    }

    @Override
    public @Nullable Result poll() {
      if (!life.isIn()) {
        stale |= caller != null || hasStaleState || !estate.models().isEmpty();
        approach(request.door(), patience, this);
        return null;
      }
      if (caller != life) {
        caller = life;
        patience.renew();
        life.sequence.begin(request.prepare(stale));
        pairing.began(request.door(), life.sequence.finished());
        life.advance();
      }
      Result result = life.takeResult();
      bytesSent = life.sequence.bytesSent();
      if (result == null) {
        life.requireHope(this::heading);
      } else {
        evicted = false;
        trail.passed(request.door());
        estate.finished(result);
      }
      return result;
    }

    @Override
    public String heading() {
      return request.door().title()
          + (life.isIn() ? " round " + life.sequence.finished() + ": " : ": cannot join: ");
    }
  }

  /**
   * Starts a send or a receive, which {@link #advance} runs concurrently with any task.
   * @param overtakes whether a collective call that the program made before this transfer is still unfinished
   */
  public void start(Transfer transfer, BooleanSupplier overtakes) {
    if (closed || leaving) {
      transfer.end(refusal.apply(transfer));
    } else {
      life.courier.add(rank(), transfer, overtakes);
    }
  }

  private static RuntimeException gone(Transfer transfer) {
    return new GroupLostException(
        transfer.heading() + "this worker left the group during the call");
  }

  /** Waits until every member has confirmed, after this call began, that it has finished our last round. The result is false if this worker is not a member, and so must not write a checkpoint. */
  public Task<Boolean> confirm() {
    Incarnation asker = life;
    asker.finality.askAfresh(false);
    return new Task<>() {
      @Override
      public @Nullable Boolean poll() {
        if (life != asker || !life.isIn()) {
          return false;
        }
        if (!charter.isElastic() || life.finality.isConfirmed(peer -> false)) {
          return true;
        }
        life.requireHope(this::heading);
        return null;
      }

      @Override
      public String heading() {
        return "cannot save, since the last round is not final: ";
      }
    };
  }

  /**
   * Gives up this worker's rank, once its last round is final. Call {@link #close} afterwards.
   * @param bequeaths whether to hand the residuals over to a successor
   */
  public Task<Departure.Outcome> leave(boolean bequeaths) {
    leaving = true;
    life.courier.fail(Participant::gone);
    return new Departure(life, charter, estate, bequeaths, evicted);
  }

  /** Sends the members the reason why this worker stops, and closes. */
  public void abort(boolean mismatch, String reason) {
    try {
      if (!closed) {
        refusal =
            transfer -> mismatch ? new MismatchException(reason) : new GroupLostException(reason);
        life.courier.fail(refusal);
        life.abort(mismatch, reason);
      }
    } finally {
      close();
    }
  }

  /** Closes every connection, and frees every buffered message. */
  public void close() {
    if (!closed) {
      closed = true;
      life.courier.fail(Participant::gone);
      life.close();
    }
  }
}
