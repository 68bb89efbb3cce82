package io.gradwire.internal.group;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.exchange.RoundMessage;
import io.gradwire.internal.membership.AgreedGroupSettings;
import io.gradwire.internal.membership.Coordinator;
import io.gradwire.internal.membership.CoordinatorClient;
import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.membership.CoordinatorServer;
import io.gradwire.internal.membership.ProtocolConfig;
import io.gradwire.internal.membership.ViewStore;
import io.gradwire.internal.mesh.ReliableLink;
import io.gradwire.internal.protocol.MemberStateMachine;
import io.gradwire.internal.protocol.TransferableState;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.internal.wire.TransportEnvironment;
import io.gradwire.transport.internal.BusyPoller;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.runner.ProtocolEventQueue;
import io.netty.buffer.ByteBuf;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.time.Duration;
import java.util.Set;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Function;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The {@link ProtocolEnvironment} of a real worker: its transport, its listening port, and the
 * embedded coordinator if this worker runs it. A sub-group's instance has its own connections, but
 * shares the world's transport and port.
 */
final class NettyEnvironment extends TransportEnvironment {
  /** How long a failed member waits for the others to receive the cause. */
  static final Duration FAILURE_LINGER = Duration.ofSeconds(1);

  private static final Logger LOG = LoggerFactory.getLogger(NettyEnvironment.class);

  /**
   * How long closing waits for the other members before it leaves the coordinator running on its
   * own thread.
   */
  private static final Duration COORDINATOR_LINGER = Duration.ofSeconds(2);

  /**
   * How long the coordinator of a job that is not elastic waits for sub-groups to begin forming.
   */
  private static final Duration SUBGROUP_GRACE = Duration.ofSeconds(1);

  /**
   * What a sub-group uses instead of its own port and transport.
   *
   * @param predecessor see {@link CoordinatorMessage.Join#predecessor}
   */
  private record SubgroupContext(
      NettyEnvironment parent,
      AgreedGroupSettings groupConfig,
      long predecessor,
      SubgroupConnections scope) {}

  private final @Nullable SubgroupContext subgroup;
  private final Transport.Acceptor acceptor;
  private final ConnectionRouter router;

  /** The bytes that a sub-group and its own sub-groups have sent to peers. */
  private final AtomicLong subgroupBytesSent = new AtomicLong();

  private @Nullable ProtocolConfig config;
  private HostPort advertised = new HostPort("localhost", 0);
  private volatile long incarnation;
  private boolean measuresLinks;

  private @Nullable CoordinatorServer coordinator;
  private @Nullable MemberStateMachine protocol;

  NettyEnvironment(@Nullable Transport transport) {
    this(transport, null);
  }

  private NettyEnvironment(@Nullable Transport transport, @Nullable SubgroupContext subgroup) {
    super(
        transport,
        new ProtocolEventQueue(
            transport == null ? BusyPoller.NONE : transport.busyPoller(),
            NettyEnvironment::isUrgent),
        MemberStateMachine.TICK_NS);
    this.subgroup = subgroup;
    Transport.Acceptor queued =
        eventQueue.queueingAcceptor(
            (connection, hello) -> requireNonNull(protocol).accepted(connection, hello));
    acceptor = subgroup == null ? queued : subgroup.scope.trackAccepted(queued);
    router = subgroup == null ? new ConnectionRouter(acceptor) : subgroup.parent.router;
  }

  /** A round's messages are useless until the program makes its call, so they are not urgent. */
  private static boolean isUrgent(InboundMessage message) {
    ByteBuf bytes = message.bytes();
    int kind = bytes.isReadable() ? bytes.getUnsignedByte(bytes.readerIndex()) : 0;
    return !RoundMessage.isKind(kind) && kind != ReliableLink.ACK;
  }

  /** Creates the environment for a sub-group of this group. */
  NettyEnvironment forSubgroup(AgreedGroupSettings groupConfig, long predecessor) {
    return new NettyEnvironment(
        groupConfig.size() == 1 ? null : transport,
        new SubgroupContext(this, groupConfig, predecessor, new SubgroupConnections()));
  }

  /** Returns the member's current incarnation. */
  long incarnation() {
    return incarnation;
  }

  @Nullable Transport transport() {
    return transport;
  }

  ProtocolEventQueue eventQueue() {
    return eventQueue;
  }

  /**
   * Starts the embedded coordinator if this worker runs it, listens for peers, and asks to join.
   */
  MemberStateMachine open(WorkerSettings settings, TransferableState transferableState) {
    measuresLinks = settings.measuresLinks();
    if (subgroup != null) {
      config = requireNonNull(subgroup.parent.config).withGroupConfig(subgroup.groupConfig);
      advertised = subgroup.parent.advertised;
    } else {
      config = transport == null ? ProtocolConfig.of(settings) : openPorts(settings);
    }
    protocol =
        new MemberStateMachine(
            config,
            this,
            transferableState,
            transport == null
                ? CoordinatorClient.factoryForGroupOfOne(config, this)
                : CoordinatorClient.factory(
                    config, this, subgroup == null ? 0 : subgroup.predecessor),
            settings.rank(),
            advertised);
    return protocol;
  }

  /** Opens the worker's ports, and returns the config with the coordinator's actual address. */
  private ProtocolConfig openPorts(WorkerSettings settings) {
    ProtocolConfig config = ProtocolConfig.of(settings);
    HostPort endpoint = settings.coordinator();
    // A name that resolves to loopback here may resolve to a real address on other machines.
    HostPort bind = settings.bind().withDefaults(endpoint.isLoopback() ? endpoint.host() : "", 0);
    if (settings.embeddedCoordinator() && settings.rank() == 0) {
      startCoordinator(config, new HostPort(bind.host(), endpoint.port()));
      String host =
          bind.isWildcard() ? InetAddress.getLoopbackAddress().getHostAddress() : bind.host();
      config =
          new ProtocolConfig(
              config.groupConfig(),
              new HostPort(host, endpoint.port()),
              true,
              config.peerTimeoutNs(),
              config.joinTimeoutNs(),
              config.site());
    }
    if (settings.embeddedCoordinator() && settings.isElastic()) {
      LOG.warn(
          "This job can lose any worker but rank 0, which holds its coordinator; to survive that"
              + " too, run gradwire coordinator and set GRADWIRE_COORDINATOR");
    }
    int port =
        listen(
            bind,
            address -> requireNonNull(transport).listen(address, router).getPort(),
            "choose another GRADWIRE_BIND");
    advertised = settings.advertise().withDefaults(bind.isWildcard() ? "" : bind.host(), port);
    return config;
  }

  private void startCoordinator(ProtocolConfig config, HostPort endpoint) {
    coordinator =
        listen(
            endpoint,
            address ->
                new CoordinatorServer(
                    Coordinator.embedded(config.groupConfig(), ViewStore.NONE),
                    requireNonNull(transport),
                    address,
                    false),
            "stop what holds the port, or choose another MASTER_PORT");
  }

  private static <T> T listen(
      HostPort endpoint, Function<InetSocketAddress, T> listener, String remedy) {
    try {
      return listener.apply(endpoint.resolve());
    } catch (UnknownHostException e) {
      throw new IllegalArgumentException(
          "GRADWIRE_BIND \""
              + endpoint.host()
              + "\" does not resolve; give an address of this machine",
          e);
    } catch (UncheckedIOException e) {
      throw new UncheckedIOException(e.getMessage() + "; " + remedy, requireNonNull(e.getCause()));
    }
  }

  @Override
  protected Connection.Listener wrapListener(Connection.Listener listener) {
    Connection.Listener queued = super.wrapListener(listener);
    return subgroup == null ? queued : subgroup.scope.trackDialled(queued);
  }

  @Override
  public boolean hasRelays() {
    return transport != null && !transport.settings().relays().isEmpty();
  }

  @Override
  public void dialThroughRelay(String key, long peer, byte[] hello, Connection.Listener listener) {
    requireNonNull(transport).dialThroughRelay(key, peer, hello, wrapListener(listener));
  }

  @Override
  public void allowKeys(Set<String> keys) {
    router.expect(incarnation, keys);
  }

  @Override
  public long newIncarnation() {
    unregisterIncarnation();
    long next = super.newIncarnation();
    incarnation = next;
    router.add(next, acceptor);
    if (hasRelays()) {
      requireNonNull(transport).listenViaRelays(next, router);
    }
    return next;
  }

  private void unregisterIncarnation() {
    router.remove(incarnation);
    if (hasRelays()) {
      requireNonNull(transport).listenViaRelays(incarnation, null);
    }
  }

  @Override
  public void beforeSend(int bytes) {
    if (subgroup != null) {
      subgroupBytesSent.addAndGet(bytes + Connection.FRAMING_BYTES);
      subgroup.parent.beforeSend(bytes);
    }
  }

  @Override
  public boolean measuresLinks() {
    return measuresLinks;
  }

  @Override
  public void resetPacing() {
    requireNonNull(transport).resetRateEstimates();
  }

  @Override
  public long bytesSent() {
    return subgroup != null ? subgroupBytesSent.get() : super.bytesSent();
  }

  long siteBytesSent() {
    return transport == null ? 0 : transport.crossSiteBytesSent();
  }

  /**
   * Frees the network, after waiting up to {@code linger} for the peers to receive our last
   * messages.
   *
   * @param elastic whether an embedded coordinator must keep serving the other members. It always
   *     keeps serving a sub-group that is forming. If they take long, it runs on a thread that
   *     keeps the JVM alive.
   * @param intact whether the others may still open sub-groups
   */
  void close(Duration linger, boolean elastic, boolean intact) {
    eventQueue.close();
    unregisterIncarnation();
    Transport ownTransport = transport;
    CoordinatorServer server = coordinator;
    if (subgroup != null) {
      subgroup.scope.close(linger);
    }
    if (subgroup != null || ownTransport == null) {
      return;
    }
    // The others may open a sub-group just as this worker closes, and that must work whichever
    // comes first.
    if (server != null && intact && !elastic) {
      awaitUnneeded(server, NettyEnvironment::mayYetFormGroups, SUBGROUP_GRACE);
    }
    Predicate<Coordinator> needed =
        elastic ? Coordinator::isNeeded : Coordinator::isNeededBySubgroups;
    if (server == null || awaitUnneeded(server, needed, COORDINATOR_LINGER)) {
      ownTransport.close(linger);
      return;
    }
    LOG.info("Rank 0 has left, but its coordinator serves the others until they have too");
    Thread coordinatorThread =
        new Thread(
            () -> {
              boolean done = false;
              while (!done && !Thread.currentThread().isInterrupted()) {
                done = awaitUnneeded(server, needed, COORDINATOR_LINGER);
              }
              ownTransport.close(FAILURE_LINGER);
            },
            "gradwire-coordinator");
    coordinatorThread.setDaemon(false);
    coordinatorThread.start();
  }

  /** Only a sub-group of two or more members needs a coordinator. */
  private static boolean mayYetFormGroups(Coordinator embedded) {
    return embedded.connectedMembers() > 1;
  }

  private static boolean awaitUnneeded(
      CoordinatorServer server, Predicate<Coordinator> needed, Duration timeout) {
    try {
      return server.awaitUnneeded(needed, timeout);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      return false;
    }
  }
}
