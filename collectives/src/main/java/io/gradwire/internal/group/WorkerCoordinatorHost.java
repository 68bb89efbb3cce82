package io.gradwire.internal.group;

import io.gradwire.internal.election.CoordinatorNode;
import io.gradwire.internal.election.CoordinatorNodeRunner;
import io.gradwire.internal.election.LastVotersFile;
import io.gradwire.internal.election.ViewJournal;
import io.gradwire.internal.election.WorkerNodeSettings;
import io.gradwire.internal.membership.Coordinator;
import io.gradwire.internal.membership.CoordinatorDirectory;
import io.gradwire.internal.membership.CoordinatorServer;
import io.gradwire.internal.membership.ProtocolConfig;
import io.gradwire.internal.membership.ViewStore;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.trust.PeerRole;
import java.net.InetAddress;
import java.time.Duration;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The coordinator's side of a worker. Rank 0 of a job that is not elastic runs the coordinator
 * itself. In an elastic job, every worker runs a node that may be elected.
 */
final class WorkerCoordinatorHost {
  private static final Logger LOG = LoggerFactory.getLogger(WorkerCoordinatorHost.class);

  /** How long closing waits for the other members before it goes on in a thread of its own. */
  private static final Duration LINGER = Duration.ofSeconds(2);

  /**
   * How long the coordinator of a job that is not elastic waits for sub-groups to begin forming.
   */
  private static final Duration SUBGROUP_GRACE = Duration.ofSeconds(1);

  /** A wait that may be interrupted, and returns whether what it waits for has happened. */
  private interface Wait {
    boolean await(Duration timeout) throws InterruptedException;
  }

  /** With the address at which this worker reaches a coordinator that it runs itself. */
  final ProtocolConfig config;

  final CoordinatorDirectory directory;

  private final Transport transport;
  private final @Nullable CoordinatorServer server;
  private final @Nullable CoordinatorNodeRunner node;
  private final LastVotersFile lastVoters;
  private final boolean isHome;

  /**
   * Listens at the job's address if this is rank 0.
   *
   * @param workerPort where this worker listens for its peers, through the router
   */
  WorkerCoordinatorHost(
      WorkerSettings settings, Transport transport, HostPort workerPort, ConnectionRouter router) {
    this.transport = transport;
    isHome = settings.embeddedCoordinator() && settings.rank() == 0;
    HostPort home = new HostPort(workerPort.host(), settings.coordinator().port());
    ProtocolConfig given = ProtocolConfig.of(settings);
    config = isHome ? given.withCoordinator(asSeenLocally(home)) : given;
    lastVoters = new LastVotersFile(transport.settings().job(), home.port(), config.groupConfig());
    String remedy = "stop what holds the port, or choose another MASTER_PORT";
    if (!settings.isElastic()) {
      directory = CoordinatorDirectory.withoutNode(config.coordinators());
      node = null;
      Coordinator coordinator = Coordinator.embedded(config.groupConfig(), ViewStore.NONE);
      server =
          isHome
              ? NettyEnvironment.listen(
                  home,
                  address -> new CoordinatorServer(coordinator, transport, address, false),
                  remedy)
              : null;
      return;
    }
    server = null;
    directory =
        new CoordinatorDirectory(
            config.coordinators(),
            settings.embeddedCoordinator(),
            CoordinatorNodeRunner.newNodeNumber(),
            asSeenLocally(workerPort));
    CoordinatorNodeRunner runner = newRunner(settings, router);
    node = runner;
    router.serveNode(
        runner.acceptor(), key -> transport.settings().trust().allows(key, PeerRole.WORKER));
    if (!transport.settings().relays().isEmpty()) {
      transport.listenViaRelays(directory.ownNode(), router);
    }
    if (isHome) {
      NettyEnvironment.listen(
          home, address -> transport.listen(address, runner.acceptor()), remedy);
      runner.start();
    }
  }

  private static HostPort asSeenLocally(HostPort bound) {
    return bound.isWildcard() ? loopback(bound.port()) : bound;
  }

  private static HostPort loopback(int port) {
    return new HostPort(InetAddress.getLoopbackAddress().getHostAddress(), port);
  }

  private CoordinatorNodeRunner newRunner(WorkerSettings settings, ConnectionRouter router) {
    HostPort home = settings.coordinator();
    // Each worker dials rank 0's machine by the name that it was given.
    HostPort homeContact = home.isLoopback() ? home : loopback(home.port());
    WorkerNodeSettings nodeSettings =
        new WorkerNodeSettings(
            config.groupConfig(), isHome ? homeContact : null, lastVoters, router::expectedKeys);
    return new CoordinatorNodeRunner(
        transport,
        environment ->
            CoordinatorNode.inWorker(
                environment,
                directory,
                config.peerTimeoutNs(),
                ViewJournal.Observer.NONE,
                nodeSettings));
  }

  /** Has other members take over this worker's part in elections. Returns whether they have. */
  boolean handOver(Duration timeout) {
    return node == null || hasHappened(node::retire, timeout);
  }

  /**
   * Closes the transport once the other members no longer need this worker to coordinate. If that
   * takes long, it happens on a thread that keeps the JVM alive.
   *
   * @param intact whether this worker closes normally, so that the others may still open sub-groups
   */
  void close(Duration linger, boolean intact) {
    CoordinatorServer fixed = server;
    // The others may open a sub-group just as this worker closes, and that must work whichever
    // comes first. Only one of two or more members needs a coordinator.
    if (fixed != null && intact) {
      hasHappened(
          timeout -> fixed.awaitUnneeded(served -> served.connectedMembers() > 1, timeout),
          SUBGROUP_GRACE);
    }
    Wait unneeded =
        fixed == null
            ? this::handOver
            : timeout -> fixed.awaitUnneeded(Coordinator::isNeededBySubgroups, timeout);
    if (hasHappened(unneeded, LINGER)) {
      closeNow(linger, intact);
      return;
    }
    LOG.info("This worker has left, but coordinates the others until they can do without it");
    Thread thread =
        new Thread(
            () -> {
              boolean done = false;
              while (!done && !Thread.currentThread().isInterrupted()) {
                done = hasHappened(unneeded, LINGER);
              }
              closeNow(NettyEnvironment.FAILURE_LINGER, intact);
            },
            "gradwire-coordinator");
    thread.setDaemon(false);
    thread.start();
  }

  private void closeNow(Duration linger, boolean intact) {
    if (node != null) {
      node.stop();
      if (isHome && intact) {
        lastVoters.markClosed();
      }
    }
    transport.close(linger);
  }

  private static boolean hasHappened(Wait wait, Duration timeout) {
    try {
      return wait.await(timeout);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      return false;
    }
  }
}
