package io.gradwire.internal.group;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.Charter;
import io.gradwire.internal.membership.Control;
import io.gradwire.internal.membership.Coordinator;
import io.gradwire.internal.membership.CoordinatorClient;
import io.gradwire.internal.membership.CoordinatorServer;
import io.gradwire.internal.membership.Journal;
import io.gradwire.internal.membership.Solitude;
import io.gradwire.internal.membership.Terms;
import io.gradwire.internal.protocol.Estate;
import io.gradwire.internal.protocol.Participant;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.wire.Network;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Crank;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.trust.Party;
import io.netty.buffer.ByteBuf;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.security.SecureRandom;
import java.time.Duration;
import java.util.Set;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Function;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The {@link Network} of a real worker: its transport, its listening port, and the embedded coordinator if this worker runs it. A sub-group's instance has its own connections, but shares the world's transport and port. */
final class Station implements Network {
  /** How long a failed member waits for the others to receive the cause. */
  static final Duration LAST_WORDS = Duration.ofSeconds(1);

  private static final Logger LOG = LoggerFactory.getLogger(Station.class);

  /** How long closing waits for the other members before it leaves the coordinator running on its own thread. */
  private static final Duration COMPANY = Duration.ofSeconds(2);

  /** How long the coordinator of a job that is not elastic waits for sub-groups to begin forming. */
  private static final Duration LAST_CALL = Duration.ofSeconds(1);

  /**
   * What a sub-group uses instead of its own port and transport.
   * @param predecessor see {@link Control.Join#predecessor}
   */
  private record Branch(Station parent, Terms terms, long predecessor, Tenancy tenancy) {}

  private final Inbox inbox;
  private final @Nullable Branch branch;
  private final Transport.Acceptor door;
  private final Switchboard switchboard;

  /** The bytes that a sub-group and its own sub-groups have sent to peers. */
  private final AtomicLong sent = new AtomicLong();

  private @Nullable Charter charter;
  private Endpoint advertised = new Endpoint("localhost", 0);
  private volatile long incarnation;
  private boolean measuresLinks;

  /** Null in a group of one. */
  private final @Nullable Transport transport;

  private final SecureRandom random = new SecureRandom();
  private @Nullable CoordinatorServer coordinator;
  private @Nullable Participant participant;
  private final WakingClock clock = new WakingClock(10 * Participant.TICK_NS);

  Station(@Nullable Transport transport) {
    this(transport, null);
  }

  private Station(@Nullable Transport transport, @Nullable Branch branch) {
    this.transport = transport;
    this.branch = branch;
    inbox = new Inbox(transport == null ? Crank.NONE : transport.crank());
    Transport.Acceptor own =
        inbox.acceptor(
            (connection, greeting) -> requireNonNull(participant).accepted(connection, greeting));
    door = branch == null ? own : branch.tenancy.accepting(own);
    switchboard = branch == null ? new Switchboard(door) : branch.parent.switchboard;
  }

  /** Creates the environment for a sub-group of this group. */
  Station branch(Terms terms, long predecessor) {
    return new Station(
        terms.size() == 1 ? null : transport, new Branch(this, terms, predecessor, new Tenancy()));
  }

  /** Returns the member's current incarnation. */
  long incarnation() {
    return incarnation;
  }

  @Nullable Transport transport() {
    return transport;
  }

  Inbox inbox() {
    return inbox;
  }

  /** Starts the embedded coordinator if this worker runs it, listens for peers, and asks to join. */
  Participant open(Settings settings, Estate estate) {
    measuresLinks = settings.measuresLinks();
    if (branch != null) {
      charter = requireNonNull(branch.parent.charter).with(branch.terms);
      advertised = branch.parent.advertised;
    } else {
      charter = transport == null ? Charter.of(settings) : settle(settings);
    }
    participant =
        new Participant(
            charter,
            this,
            estate,
            transport == null
                ? Solitude.authority()
                : CoordinatorClient.authority(
                    charter, this, branch == null ? 0 : branch.predecessor),
            settings.rank(),
            advertised);
    return participant;
  }

  /** Opens the worker's ports, and returns the config with the coordinator's actual address. */
  private Charter settle(Settings settings) {
    Charter charter = Charter.of(settings);
    Endpoint where = settings.coordinator();
    // A name that resolves to loopback here may resolve to a real address on other machines.
    Endpoint bind = settings.bind().or(where.isLoopback() ? where.host() : "", 0);
    if (settings.embedded() && settings.rank() == 0) {
      host(settings, charter, new Endpoint(bind.host(), where.port()));
      String host =
          bind.isWildcard() ? InetAddress.getLoopbackAddress().getHostAddress() : bind.host();
      charter =
          new Charter(
              charter.terms(),
              new Endpoint(host, where.port()),
              true,
              charter.peerTimeoutNs(),
              charter.joinTimeoutNs(),
              charter.site());
    }
    if (settings.embedded() && settings.isElastic()) {
      LOG.warn(
          "This job can lose any worker but rank 0, which holds its coordinator; to survive that"
              + " too, run gradwire coordinator and set GRADWIRE_COORDINATOR");
    }
    int port =
        listen(
            bind,
            address -> requireNonNull(transport).listen(address, switchboard).getPort(),
            "choose another GRADWIRE_BIND");
    advertised = settings.advertise().or(bind.isWildcard() ? "" : bind.host(), port);
    return charter;
  }

  private void host(Settings settings, Charter charter, Endpoint where) {
    coordinator =
        listen(
            where,
            address ->
                new CoordinatorServer(
                    Coordinator.embedded(charter.terms(), Journal.NONE),
                    settings.transport().job(),
                    requireNonNull(transport),
                    address,
                    false),
            "stop what holds the port, or choose another MASTER_PORT");
  }

  private static <T> T listen(
      Endpoint where, Function<InetSocketAddress, T> listener, String remedy) {
    try {
      return listener.apply(where.resolve());
    } catch (UnknownHostException e) {
      throw new IllegalArgumentException(
          "GRADWIRE_BIND \""
              + where.host()
              + "\" does not resolve; give an address of this machine",
          e);
    } catch (UncheckedIOException e) {
      throw new UncheckedIOException(e.getMessage() + "; " + remedy, requireNonNull(e.getCause()));
    }
  }

  @Override
  public void dial(Endpoint address, Party party, byte[] greeting, Connection.Listener listener) {
    requireNonNull(transport).dial(address.unresolved(), party, greeting, dialling(listener));
  }

  private Connection.Listener dialling(Connection.Listener listener) {
    return branch == null ? inbox.relay(listener) : branch.tenancy.dialling(inbox.relay(listener));
  }

  @Override
  public boolean hasRelays() {
    return transport != null && !transport.settings().relays().isEmpty();
  }

  @Override
  public void dialThroughRelay(
      String key, long peer, byte[] greeting, Connection.Listener listener) {
    requireNonNull(transport).dialThroughRelay(key, peer, greeting, dialling(listener));
  }

  @Override
  public void expect(Set<String> keys) {
    switchboard.expect(incarnation, keys);
  }

  @Override
  public ByteBuf allocate(int bytes) {
    return requireNonNull(transport).allocate(bytes);
  }

  @Override
  public long nowNs() {
    return clock.nowNs();
  }

  @Override
  public long newIncarnation() {
    withdraw();
    long next = random.nextLong();
    incarnation = next;
    switchboard.add(next, door);
    if (hasRelays()) {
      requireNonNull(transport).answerTo(next, switchboard);
    }
    return next;
  }

  private void withdraw() {
    switchboard.remove(incarnation);
    if (hasRelays()) {
      requireNonNull(transport).answerTo(incarnation, null);
    }
  }

  @Override
  public void sending(int bytes) {
    if (branch != null) {
      sent.addAndGet(bytes + Connection.FRAMING_BYTES);
      branch.parent.sending(bytes);
    }
  }

  @Override
  public boolean measuresLinks() {
    return measuresLinks;
  }

  @Override
  public void forgetRates() {
    requireNonNull(transport).forgetRates();
  }

  @Override
  public long bytesSent() {
    return branch != null ? sent.get() : transport == null ? 0 : transport.bytesSent();
  }

  @Override
  public long bytesReceived() {
    return transport == null ? 0 : transport.bytesReceived();
  }

  long siteBytesSent() {
    return transport == null ? 0 : transport.siteBytesSent();
  }

  /**
   * Frees the network, after waiting up to {@code linger} for the peers to receive our last messages.
   * @param outlives whether an embedded coordinator must keep serving the other members. It always keeps serving a sub-group that is forming. If they take long, it runs on a thread that keeps the JVM alive.
   * @param intact whether the others may still open sub-groups
   */
  void close(Duration linger, boolean outlives, boolean intact) {
    inbox.close();
    withdraw();
    Transport network = transport;
    CoordinatorServer server = coordinator;
    if (branch != null) {
      branch.tenancy.close(linger);
    }
    if (branch != null || network == null) {
      return;
    }
    // The others may open a sub-group just as this worker closes, and that must work whichever
    // comes first.
    if (server != null && intact && !outlives) {
      outlive(server, Station::mayYetFormGroups, LAST_CALL);
    }
    Predicate<Coordinator> needed =
        outlives ? Coordinator::isNeeded : Coordinator::isNeededBySubgroups;
    if (server == null || outlive(server, needed, COMPANY)) {
      network.close(linger);
      return;
    }
    LOG.info("Rank 0 has left, but its coordinator serves the others until they have too");
    Thread rest =
        new Thread(
            () -> {
              boolean done = false;
              while (!done && !Thread.currentThread().isInterrupted()) {
                done = outlive(server, needed, COMPANY);
              }
              network.close(LAST_WORDS);
            },
            "gradwire-coordinator");
    rest.setDaemon(false);
    rest.start();
  }

  /** Only a sub-group of two or more members needs a coordinator. */
  private static boolean mayYetFormGroups(Coordinator served) {
    return served.membersInTouch() > 1;
  }

  private static boolean outlive(
      CoordinatorServer server, Predicate<Coordinator> needed, Duration timeout) {
    try {
      return server.outlive(needed, timeout);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      return false;
    }
  }
}
