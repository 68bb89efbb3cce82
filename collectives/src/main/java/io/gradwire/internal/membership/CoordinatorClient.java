package io.gradwire.internal.membership;

import static java.util.Objects.requireNonNull;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.wire.Backoff;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.internal.wire.Network;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Parcel;
import io.gradwire.transport.internal.trust.Party;
import io.netty.buffer.Unpooled;
import java.util.List;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/** The {@link Membership} that talks to gradwire's own {@link Coordinator}. It is a state machine that keeps one incarnation connected, and redials when the connection breaks. */
public final class CoordinatorClient implements Membership {
  private static final long SECOND_NS = 1_000_000_000;

  private final Charter charter;
  private final Network network;
  private final Applicant self;
  private final boolean founder;
  private final long predecessor;
  private final Listener listener;
  private final Backoff backoff = new Backoff();
  private @Nullable Line line;
  private @Nullable Roster roster;
  private Control.@Nullable Links links;

  /** The request to join the view or to leave, which is repeated on each new connection. */
  private @Nullable Control wish;

  private @Nullable GradwireException refusal;
  private Supplier<Control.Progress> latest = () -> Control.Progress.NONE;
  private boolean returning;
  private boolean down;
  private boolean closed;
  private long lastSeenNs;
  private long speakAtNs;
  private long takenUntilNs = Long.MAX_VALUE;
  private String status;
  private String trouble = "";

  private CoordinatorClient(
      Charter charter,
      Network network,
      Applicant self,
      boolean founder,
      long predecessor,
      Listener listener) {
    this.predecessor = predecessor;
    this.charter = charter;
    this.network = network;
    this.self = self;
    this.founder = founder;
    this.listener = listener;
    status = charter.coordinatorName() + " did not answer";
    lastSeenNs = network.nowNs();
    dial();
  }

  public static Authority authority(Charter charter, Network network) {
    return authority(charter, network, 0);
  }

  /** See {@link Control.Join#predecessor}. */
  public static Authority authority(Charter charter, Network network, long predecessor) {
    return (self, founder, listener) ->
        new CoordinatorClient(charter, network, self, founder, predecessor, listener);
  }

  private void dial() {
    line = new Line();
    Control greeting = charter.terms().isSubgroup() ? new Control.Preface() : application();
    network.dial(charter.coordinator(), Party.COORDINATOR, greeting.encode(), line);
  }

  private Control.Join application() {
    return new Control.Join(
        charter.terms(),
        self,
        returning,
        roster != null && roster.holds(self.incarnation()) ? roster.view() : 0,
        founder,
        charter.peerTimeoutNs(),
        charter.joinTimeoutNs(),
        predecessor);
  }

  @Override
  public void tick(Supplier<Control.Progress> progress) {
    latest = progress;
    if (refusal != null) {
      throw refusal;
    }
    long nowNs = network.nowNs();
    if (line == null && !closed && backoff.isDue(nowNs)) {
      dial();
    }
    if (isReachable() || (line != null && line.waiting)) {
      lastSeenNs = nowNs;
    }
    down |= nowNs - lastSeenNs >= charter.peerTimeoutNs();
    if (nowNs >= speakAtNs) {
      speakAtNs = nowNs + Math.min(SECOND_NS, charter.peerTimeoutNs() / 4);
      say(progress.get());
    }
  }

  private void say(@Nullable Control message) {
    Connection connection = line == null ? null : line.connection;
    if (connection != null && message != null) {
      connection.send(Unpooled.wrappedBuffer(message.encode()));
      connection.flush();
    }
  }

  @Override
  public void report(Control.Links news) {
    links = news;
    say(news);
  }

  @Override
  public void enter() {
    wish = new Control.Enter();
    say(wish);
  }

  @Override
  public void leave(boolean lingers) {
    wish = new Control.Leave(lingers, latest.get().leader());
    say(wish);
  }

  @Override
  public boolean isReachable() {
    return line != null && line.seated;
  }

  @Override
  public boolean isDown() {
    return down;
  }

  @Override
  public String status() {
    return status;
  }

  @Override
  public String trouble() {
    return trouble;
  }

  @Override
  public void close() {
    Line last = line;
    if (last != null && last.connection != null) {
      leave(false);
      last.connection.close();
    }
    closed = true;
    line = null;
  }

  private void take(Control message, Line from) {
    if (message instanceof Control.Waiting waiting) {
      from.waiting = true;
      down = false;
      trouble = waiting.trouble();
      status =
          waiting.absent().stream().map(rank -> "rank " + rank).collect(Collectors.joining(", "))
              + (waiting.absent().size() == 1 ? " has" : " have")
              + " not joined";
    } else if (message instanceof Control.View view) {
      if (!from.seated) {
        // Not earlier, because a coordinator that is recovering its view cannot act on the request.
        say(wish);
      }
      from.waiting = false;
      from.seated = true;
      down = false;
      backoff.reset();
      trouble = "";
      status = charter.coordinatorName() + " has issued no new view";
      roster = new Roster(view.roster().view(), reachable(view.roster().members()));
      pass(view.lobby());
    } else if (message instanceof Control.Lobby lobby) {
      pass(lobby);
    } else if (message instanceof Control.Answer answer) {
      from.answered = true;
      obey(answer);
    }
  }

  private void pass(Control.Lobby lobby) {
    Roster view = roster;
    if (view == null
        || view.members().isEmpty()
        || view.members().stream().anyMatch(member -> member.rank() >= charter.terms().size())
        || !(view.holds(self.incarnation())
            || lobby.visitors().stream()
                .anyMatch(visitor -> visitor.incarnation() == self.incarnation()))) {
      throw new MalformedException("sent a view without this worker");
    }
    listener.admitted(
        view, new Control.Lobby(reachable(lobby.visitors()), lobby.absent(), lobby.barred()));
  }

  private void obey(Control.Answer answer) {
    String reason = answer.reason();
    switch (answer.verdict()) {
      case REFUSED -> refusal = new MismatchException("cannot join: " + reason);
      case ENDED ->
          refusal =
              new GroupLostException(
                  "cannot join: "
                      + charter.coordinatorName()
                      + " "
                      + reason
                      + (charter.terms().isSubgroup()
                          ? "; see the other ranks' logs for the cause"
                          : "; start all ranks again to run another"));
      case BARRED -> refusal = barred(charter.coordinatorName() + " " + reason);
      case EVICTED -> listener.evicted(reason);
      case BUSY -> applyAgain(charter.coordinatorName() + " " + reason);
      case TAKEN -> {
        // If the rank's holder has died silently, it is evicted within the peer timeout.
        takenUntilNs =
            Math.min(takenUntilNs, network.nowNs() + charter.peerTimeoutNs() + 2 * SECOND_NS);
        if (network.nowNs() >= takenUntilNs) {
          refusal = new MismatchException("cannot join: " + reason);
        }
        applyAgain(reason);
      }
      case RECALL -> {
        status =
            charter.coordinatorName()
                + " has lost its view file, and waits to hear from every member";
        say(roster == null ? null : new Control.View(roster, Control.Lobby.EMPTY));
      }
    }
  }

  /** This is not a {@link MismatchException}, which would end the job for the others too. */
  private static GroupLostException barred(String cause) {
    return new GroupLostException("this worker is out of the group: " + cause);
  }

  private void applyAgain(String why) {
    status = why;
    returning = false;
    line = null;
    backoff.failed(network.nowNs());
  }

  /** Workers that the coordinator sees on loopback run on its machine, so they are dialled at its address. */
  private List<Applicant> reachable(List<Applicant> workers) {
    Endpoint coordinator = charter.coordinator();
    return workers.stream()
        .map(
            worker ->
                worker.address().isLoopback() && !coordinator.isLoopback()
                    ? worker.at(new Endpoint(coordinator.host(), worker.address().port()))
                    : worker)
        .toList();
  }

  /** One connection or connection attempt. Its events are ignored once it is no longer the current one. */
  private final class Line implements Connection.Listener {
    @Nullable Connection connection;
    boolean waiting;
    boolean seated;

    /** Whether the coordinator has sent a decision, which explains more than the close that follows it. */
    boolean answered;

    @Override
    public void opened(Connection opened) {
      if (line != this) {
        opened.abort();
        return;
      }
      connection = opened;
      speakAtNs = 0;
      say(charter.terms().isSubgroup() ? application() : null);
      say(links);
    }

    @Override
    public void received(Parcel parcel) {
      try (parcel) {
        if (line == this) {
          take(Control.decode(parcel.bytes()), this);
        }
      } catch (MalformedException e) {
        refusal = new GroupLostException(charter.coordinatorName() + " " + e.phrase());
      }
    }

    /** The path may have failed silently, so try a new connection. */
    @Override
    public void stalled(boolean silent) {
      if (silent && line == this) {
        requireNonNull(connection).abort();
        closed(Ending.BROKEN, "has gone silent");
      }
    }

    @Override
    public void closed(Ending ending, String reason) {
      if (line != this) {
        return;
      }
      line = null;
      backoff.failed(network.nowNs());
      returning |= ending != Ending.REFUSED && ending != Ending.UNREACHABLE;
      down |= ending == Ending.REFUSED || ending == Ending.SILENT || ending == Ending.GOODBYE;
      // After rank 0 has closed gracefully, whatever listens on its port belongs to another group.
      closed |= seated && charter.embedded() && ending == Ending.GOODBYE;
      String before = status;
      status = charter.coordinatorName() + " " + reason;
      boolean hostGone = charter.embedded() && down && !answered;
      if ((ending == Ending.INCOMPATIBLE || ending == Ending.DENIED) && roster == null) {
        refusal = new MismatchException("cannot join: " + status);
      } else if (ending == Ending.DENIED) {
        refusal = barred(status);
      } else if (charter.terms().isSubgroup() && roster == null && founder && hostGone) {
        // The world has formed, so rank 0 has already started and is now gone.
        refusal =
            new GroupLostException(
                "the group did not form: "
                    + status
                    + "; keep that worker open until the groups have formed, as a barrier does, or"
                    + " set GRADWIRE_COORDINATOR");
      } else if (waiting && hostGone) {
        status += ", while " + before;
        refusal = JoinFailure.of(charter, status, trouble);
      }
    }
  }
}
