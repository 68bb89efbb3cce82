package io.gradwire.internal.membership;

import io.gradwire.GradwireException;
import io.gradwire.internal.membership.CoordinatorMessage.DeferredJoin;
import io.gradwire.internal.membership.CoordinatorMessage.Join;
import io.gradwire.internal.membership.CoordinatorMessage.Leave;
import io.gradwire.internal.membership.CoordinatorMessage.LinkReport;
import io.gradwire.internal.membership.CoordinatorMessage.Progress;
import io.gradwire.internal.membership.CoordinatorMessage.ReadyToJoin;
import io.gradwire.internal.membership.CoordinatorMessage.Reply;
import io.gradwire.internal.membership.CoordinatorMessage.ViewUpdate;
import io.gradwire.internal.membership.CoordinatorMessage.Waiting;
import io.gradwire.internal.membership.CoordinatorMessage.WaitingList;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.Reconnector;
import io.netty.buffer.Unpooled;
import java.util.List;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * One incarnation's client of the {@link Coordinator}. It is a state machine that never blocks. It
 * redials when the connection breaks or another coordinator is elected, and then repeats its
 * requests.
 */
public final class CoordinatorClient {
  private static final long SECOND_NS = 1_000_000_000;

  /** Creates a client for each incarnation. */
  public interface Factory {
    /**
     * Asks to join. The worker may form a new group if {@code mayFormGroup} is true; otherwise it
     * only joins a running one.
     */
    CoordinatorClient join(MemberInfo self, boolean mayFormGroup, Listener listener);
  }

  /** Receives the coordinator's decisions. */
  public interface Listener {
    /**
     * Receives the newest view and its waiting list, one of which includes this worker. View
     * numbers never decrease.
     */
    void onView(MembershipView membershipView, WaitingList waitingList);

    /** This incarnation has been removed for good. */
    void onEvicted(String reason);
  }

  private final ProtocolConfig config;
  private final ProtocolEnvironment environment;
  private final MemberInfo self;
  private final boolean mayFormGroup;
  private final long predecessor;
  private final Listener listener;
  private final Reconnector reconnector;
  private final CoordinatorDirectory directory;
  private final CoordinatorSearch search;
  private final CoordinatorOutage outage;
  private final MembershipRequestStatus status;
  private CoordinatorConnection current = new CoordinatorConnection();
  private @Nullable MembershipView membershipView;
  private @Nullable LinkReport linkReport;

  /** The request to join the view or to leave, which is repeated on each new connection. */
  private @Nullable CoordinatorMessage pendingRequest;

  private Supplier<Progress> progressSource = () -> Progress.NONE;
  private boolean reconnecting;

  private boolean closed;

  private long nextHeartbeatNs;

  private CoordinatorClient(
      ProtocolConfig config,
      ProtocolEnvironment environment,
      CoordinatorDirectory directory,
      MemberInfo self,
      boolean mayFormGroup,
      long predecessor,
      Listener listener) {
    this.predecessor = predecessor;
    this.config = config;
    this.environment = environment;
    this.self = self;
    this.mayFormGroup = mayFormGroup;
    this.listener = listener;
    this.directory = directory;
    search = new CoordinatorSearch(directory, environment);
    outage = new CoordinatorOutage(config, environment.nowNs());
    status = new MembershipRequestStatus(config, search);
    reconnector = environment.newReconnector(this::dial);
  }

  /** See {@link Join#predecessor}. */
  public static Factory factory(
      ProtocolConfig config,
      ProtocolEnvironment environment,
      CoordinatorDirectory directory,
      long predecessor) {
    return (self, mayFormGroup, listener) -> {
      CoordinatorClient client =
          new CoordinatorClient(
              config, environment, directory, self, mayFormGroup, predecessor, listener);
      client.reconnector.dial(client.current);
      return client;
    };
  }

  /** A group of one needs no coordinator, so its client never dials, and issues the view itself. */
  public static Factory factoryForGroupOfOne(
      ProtocolConfig config, ProtocolEnvironment environment) {
    return (self, mayFormGroup, listener) -> {
      CoordinatorClient client =
          new CoordinatorClient(
              config,
              environment,
              CoordinatorDirectory.withoutNode(config.coordinators()),
              self,
              mayFormGroup,
              0,
              listener);
      client.closed = true;
      client.current.admitted = true;
      return client;
    };
  }

  private void dial(Connection.Listener attempt) {
    search.advance();

    search.dial((defersJoin() ? new DeferredJoin() : joinMessage()).encode(), attempt);
  }

  private boolean defersJoin() {
    return config.groupConfig().isSubgroup() || search.mayDialTwice();
  }

  private Join joinMessage() {
    ElectionResult latest = directory.latest();
    return new Join(
        config.groupConfig(),
        self,
        reconnecting,
        membershipView != null && membershipView.contains(self.incarnation())
            ? membershipView.number()
            : 0,
        mayFormGroup,
        config.peerTimeoutNs(),
        config.joinTimeoutNs(),
        predecessor,
        new CoordinatorMessage.ElectionKnowledge(
            directory.ownNode(), latest.journal(), directory.isBound(), latest.term()));
  }

  /**
   * Sends heartbeats and reconnects when due.
   *
   * @throws GradwireException if the worker has been rejected
   */
  public void tick(Supplier<Progress> progress) {
    progressSource = progress;
    status.throwIfFailed();
    if (isReachable() && membershipView == null) {
      // Only the client of a group of one is admitted before it has a view.
      membershipView = new MembershipView(1, List.of(self));
      listener.onView(membershipView, WaitingList.EMPTY);
    }
    long nowNs = environment.nowNs();
    if (!closed) {
      redialIfDue();
    }
    outage.tick(
        nowNs,
        isReachable() || current.waiting,
        search.hasAlternatives() && membershipView != null ? status.text() : null);
    if (nowNs >= nextHeartbeatNs) {
      nextHeartbeatNs = nowNs + Math.min(SECOND_NS, config.peerTimeoutNs() / 4);
      send(progress.get());
    }
  }

  private void redialIfDue() {
    if (search.isOutdated()
        || (!reconnector.isDue()
            && reconnector.connection() == null
            && search.hasDialledFor(config.peerTimeoutNs() / 3))) {
      // The request to join may have arrived.
      reconnecting = true;
      reconnector.abort();
      reconnector.resetBackoff();
      current = new CoordinatorConnection();
      reconnector.dial(current);
    } else if (reconnector.isDue()) {
      reconnector.dial(current);
    }
  }

  private void send(@Nullable CoordinatorMessage message) {
    Connection connection = reconnector.connection();
    if (connection != null && message != null) {
      connection.send(Unpooled.wrappedBuffer(message.encode()));
      connection.flush();
    }
  }

  public void report(LinkReport report) {
    linkReport = report;
    send(report);
  }

  /** Asks for a view that includes this worker. */
  public void requestAdmission() {
    pendingRequest = new ReadyToJoin();
    send(pendingRequest);
  }

  /**
   * Gives up this worker's rank. If {@code handsOver}, it stays on the waiting list until {@link
   * #close}.
   */
  public void leave(boolean handsOver) {
    pendingRequest = new Leave(handsOver, progressSource.get().leader());
    send(pendingRequest);
  }

  public boolean isReachable() {
    return current.admitted;
  }

  /**
   * Whether the coordinator has died or been silent for the peer timeout, and has not come back. An
   * election does not count.
   */
  public boolean isDown() {
    return outage.isDown() || isGone();
  }

  /** Whether the coordinator is down, and no other process can take its place. */
  public boolean isGone() {
    return config.embedded() ? outage.isDown() : search.areAllVotersGone();
  }

  /** Describes what the worker is waiting for, as a clause for an error message. */
  public String status() {
    return status.text();
  }

  /** Describes a worker that was rejected while the group was forming, or is empty. */
  public String lastRejection() {
    return status.lastRejection();
  }

  public void close() {
    if (reconnector.connection() != null) {
      leave(false);
    }
    reconnector.close();
    closed = true;
    current = new CoordinatorConnection();
  }

  private void handleMessage(CoordinatorMessage message, CoordinatorConnection from) {
    if (message instanceof Waiting waiting) {
      from.waiting = true;
      outage.onAnswer();
      status.onWaiting(waiting);
    } else if (message instanceof ViewUpdate view) {
      if (!from.admitted) {
        // Not earlier, because a coordinator that is recovering its view cannot act on the request.
        send(pendingRequest);
      }
      from.waiting = false;
      from.admitted = true;
      outage.onAnswer();
      reconnector.resetBackoff();
      search.onAdmitted();
      status.onView();
      membershipView =
          new MembershipView(
              view.membershipView().number(),
              withDialableAddresses(view.membershipView().members()));
      notifyListener(view.waitingList());
    } else if (message instanceof WaitingList waitingList) {
      notifyListener(waitingList);
    } else if (message instanceof CoordinatorMessage.Elected elected) {
      search.onElected(elected.result());
    } else if (message instanceof CoordinatorMessage.Redirect redirect) {
      search.onRedirect(redirect);
      status.onRedirect(redirect.reason());
      reconnector.abort();
      current = new CoordinatorConnection();
    } else if (message instanceof Reply reply) {
      from.gotReply = true;
      handleReply(reply);
    }
  }

  private void notifyListener(WaitingList waitingList) {
    MembershipView view = membershipView;
    if (view == null
        || view.members().isEmpty()
        || view.members().stream().anyMatch(member -> member.rank() >= config.groupConfig().size())
        || !(view.contains(self.incarnation())
            || waitingList.nonMembers().stream()
                .anyMatch(nonMember -> nonMember.incarnation() == self.incarnation()))) {
      throw new MalformedMessageException("sent a view without this worker");
    }
    listener.onView(
        view,
        new WaitingList(
            withDialableAddresses(waitingList.nonMembers()),
            waitingList.absent(),
            waitingList.revoked()));
  }

  private void handleReply(Reply reply) {
    status.onReply(reply, environment.nowNs());
    switch (reply.decision()) {
      case EVICTED -> listener.onEvicted(reply.reason());
      case BUSY, TAKEN -> {
        reconnecting = false;
        reconnector.abort();
        current = new CoordinatorConnection();
      }
      case SEND_VIEW ->
          send(membershipView == null ? null : new ViewUpdate(membershipView, WaitingList.EMPTY));
      case REFUSED, ENDED, REVOKED -> {}
    }
  }

  private List<MemberInfo> withDialableAddresses(List<MemberInfo> workers) {
    return workers.stream()
        .map(worker -> worker.withAddress(directory.dialable(worker.address())))
        .toList();
  }

  /** What the coordinator has said on one connection. A new one replaces it when that ends. */
  private final class CoordinatorConnection implements Connection.Listener {
    boolean waiting;
    boolean admitted;

    /**
     * Whether the coordinator has sent a decision, which explains more than the close that follows
     * it.
     */
    boolean gotReply;

    @Override
    public void opened(Connection opened) {
      nextHeartbeatNs = 0;
      send(defersJoin() ? joinMessage() : null);
      send(linkReport);
    }

    @Override
    public void received(InboundMessage message) {
      try (message) {
        handleMessage(CoordinatorMessage.decode(message.bytes()), this);
      } catch (MalformedMessageException e) {
        status.onMalformed(e);
      }
    }

    /** The path may have failed silently, so try a new connection. */
    @Override
    public void stalled(boolean silent) {
      if (silent) {
        reconnector.abort();
        search.onSilent();
        closed(CloseReason.BROKEN, "has gone silent");
      }
    }

    @Override
    public void closed(CloseReason closeReason, String reason) {
      current = new CoordinatorConnection();
      reconnecting |= closeReason != CloseReason.REFUSED && closeReason != CloseReason.UNREACHABLE;
      search.onClosed(closeReason);
      if (!search.hasAlternatives()) {
        outage.onClosed(closeReason);
      }
      // After rank 0 has closed gracefully, whatever listens on its port belongs to another group.
      closed |= admitted && config.embedded() && closeReason == CloseReason.GOODBYE;
      String before = status.text();
      status.onClosed(closeReason, reason, membershipView != null);
      if (!config.embedded() || !isGone() || gotReply) {
        return;
      } else if (config.groupConfig().isSubgroup() && membershipView == null && mayFormGroup) {
        status.onRankZeroGoneBeforeSubgroup();
      } else if (waiting) {
        status.onRankZeroGoneWhile(before);
      }
    }
  }
}
