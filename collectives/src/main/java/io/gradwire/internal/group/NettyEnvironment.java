package io.gradwire.internal.group;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.exchange.RoundMessage;
import io.gradwire.internal.membership.AgreedGroupSettings;
import io.gradwire.internal.membership.CoordinatorClient;
import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.membership.ProtocolConfig;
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
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.time.Duration;
import java.util.Set;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * The {@link ProtocolEnvironment} of a real worker: its transport, its listening port, and its part
 * in coordinating the job. A sub-group's instance has its own connections, but shares the world's
 * transport and port.
 */
final class NettyEnvironment extends TransportEnvironment {
  /** How long a failed member waits for the others to receive the cause. */
  static final Duration FAILURE_LINGER = Duration.ofSeconds(1);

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

  /** A sub-group shares the world's. It is null in a world of one. */
  private @Nullable WorkerCoordinatorHost coordinatorHost;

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

  /** Opens the ports, and asks to join. */
  MemberStateMachine open(WorkerSettings settings, TransferableState transferableState) {
    measuresLinks = settings.measuresLinks();
    if (subgroup != null) {
      config = requireNonNull(subgroup.parent.config).withGroupConfig(subgroup.groupConfig);
      advertised = subgroup.parent.advertised;
      coordinatorHost = subgroup.parent.coordinatorHost;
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
                    config,
                    this,
                    requireNonNull(coordinatorHost).directory,
                    subgroup == null ? 0 : subgroup.predecessor),
            settings.rank(),
            advertised);
    return protocol;
  }

  /** Opens the worker's ports, and returns the config with the coordinator's actual address. */
  private ProtocolConfig openPorts(WorkerSettings settings) {
    HostPort endpoint = settings.coordinator();
    // A name that resolves to loopback here may resolve to a real address on other machines.
    HostPort bind = settings.bind().withDefaults(endpoint.isLoopback() ? endpoint.host() : "", 0);
    int port =
        listen(
            bind,
            address -> requireNonNull(transport).listen(address, router).getPort(),
            "choose another GRADWIRE_BIND");
    advertised = settings.advertise().withDefaults(bind.isWildcard() ? "" : bind.host(), port);
    coordinatorHost =
        new WorkerCoordinatorHost(
            settings, requireNonNull(transport), new HostPort(bind.host(), port), router);
    return coordinatorHost.config;
  }

  static <T> T listen(HostPort endpoint, Function<InetSocketAddress, T> listener, String remedy) {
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

  /** See {@link WorkerCoordinatorHost#handOver}. Only the world has something to hand over. */
  boolean handOverCoordination(Duration timeout) {
    return subgroup != null || coordinatorHost == null || coordinatorHost.handOver(timeout);
  }

  /**
   * Frees the network, after waiting up to {@code linger} for the peers to receive our last
   * messages.
   *
   * @param intact whether the others may still open sub-groups
   */
  void close(Duration linger, boolean intact) {
    eventQueue.close();
    unregisterIncarnation();
    if (subgroup != null) {
      subgroup.scope.close(linger);
    } else if (coordinatorHost != null) {
      coordinatorHost.close(linger, intact);
    } else if (transport != null) {
      transport.close(linger);
    }
  }
}
