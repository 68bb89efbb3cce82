package io.gradwire.internal.election;

import io.gradwire.internal.membership.Coordinator;
import io.gradwire.internal.membership.CoordinatorDirectory;
import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.membership.NodeContact;
import io.gradwire.internal.membership.ViewStore;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.transport.internal.ListenFailedException;
import io.gradwire.transport.internal.Site;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.netty.NettyTransport;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** One of several separate coordinators, which take over from each other. */
public final class StandaloneNodeServer implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(StandaloneNodeServer.class);

  private final Transport transport;
  private final CoordinatorNodeRunner runner;
  private final int port;
  private final CoordinatorMessage.Status noGroup;
  private volatile CoordinatorMessage.Status status;
  private volatile long connectedMembers;

  private volatile int voters;
  private String loggedMembers = "";

  /**
   * Starts serving. It takes the job's name, the peer timeout and the keys from {@code settings}.
   *
   * @param all the addresses of all the coordinators, this one included
   * @throws ListenFailedException if the port is in use
   */
  public StandaloneNodeServer(
      InetSocketAddress address, List<HostPort> all, TransportSettings settings) {
    noGroup = Coordinator.standalone(ViewStore.NONE).status(settings.job());
    status = noGroup;
    transport =
        new NettyTransport(
            settings.withPeers(WorkerSettings.MAX_SIZE).withLink(null, Site.NONE),
            ChannelProvider.tcp());
    try {
      long node = CoordinatorNodeRunner.newNodeNumber();
      runner =
          new CoordinatorNodeRunner(
              transport,
              environment ->
                  CoordinatorNode.standalone(
                      environment,
                      new CoordinatorDirectory(all, false, node, all.get(0)),
                      settings.peerTimeout().toNanos(),
                      ViewJournal.Observer.NONE));
      runner.setTickListener(this::observe);
      port = transport.listen(address, runner.acceptor()).getPort();
    } catch (RuntimeException e) {
      transport.close();
      throw e;
    }
    runner.start();
  }

  private void observe(CoordinatorNode node) {
    Optional<Coordinator> coordinator = node.coordinator();
    status = coordinator.map(leader -> leader.status(noGroup.job())).orElse(noGroup);
    connectedMembers = coordinator.map(Coordinator::connectedMembers).orElse(0L);

    if (voters != node.voters().size() && coordinator.isPresent()) {
      LOG.info(
          "The coordinators that vote are now {}",
          node.voters().stream().map(NodeContact::address).toList());
    }
    voters = node.voters().size();
    String members = coordinator.map(Coordinator::describeMembers).orElse(loggedMembers);
    if (!members.equals(loggedMembers)) {
      loggedMembers = members;
      LOG.info(members.isEmpty() ? "The group has ended" : "Members: {}", members);
    }
  }

  public int port() {
    return port;
  }

  public Transport transport() {
    return transport;
  }

  /** It shows no group unless this coordinator leads. */
  public CoordinatorMessage.Status status() {
    return status;
  }

  /** How many coordinators vote, or 0 if this one has no part in that. */
  public int voters() {
    return voters;
  }

  public long connectedMembers() {
    return connectedMembers;
  }

  /** Returns a future that completes if the coordinator fails. */
  public CompletableFuture<Throwable> failure() {
    return runner.failure();
  }

  /** Has the others take over, and waits up to the timeout for that. */
  public void handOver(Duration timeout) {
    try {
      runner.retire(timeout);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  @Override
  public void close() {
    runner.stop();
    transport.close();
  }
}
