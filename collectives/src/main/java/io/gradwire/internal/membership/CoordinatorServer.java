package io.gradwire.internal.membership;

import io.gradwire.internal.membership.CoordinatorMessage.Status;
import io.gradwire.internal.probe.ProbeResponder;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.transport.internal.ErrorText;
import io.gradwire.transport.internal.ListenFailedException;
import io.gradwire.transport.internal.Site;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.netty.NettyTransport;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Predicate;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Runs a {@link Coordinator} on a transport's port, until the transport closes. Any thread may call
 * its methods. It uses the transport's thread, so that rank 0 needs no more threads than the
 * others.
 */
public final class CoordinatorServer implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(CoordinatorServer.class);

  private final Coordinator coordinator;
  private final Transport transport;
  private final CompletableFuture<RuntimeException> failure = new CompletableFuture<>();
  private final int port;
  private String loggedMembers = "";

  /**
   * Starts serving the transport's job.
   *
   * @param logsMembers whether to log each change of members
   * @throws ListenFailedException if the port is in use
   */
  public CoordinatorServer(
      Coordinator coordinator,
      Transport transport,
      InetSocketAddress address,
      boolean logsMembers) {
    this.coordinator = coordinator;
    this.transport = transport;
    TransportSettings settings = transport.settings();
    coordinator.setTrust(settings.trust());
    ProbeResponder probes =
        new ProbeResponder(
            settings.job(),
            (to, peer, hello, listener) -> transport.dial(to.unresolved(), peer, hello, listener),
            System::nanoTime);
    transport.schedulePeriodic(Duration.ofSeconds(1), probes::tick);
    Transport.Acceptor acceptor =
        new CoordinatorPort(
            new CoordinatorAcceptor(coordinator, settings.job(), this::runGuarded, probes),
            reason -> runGuarded(() -> coordinator.recordRejection(reason)));
    port = transport.listen(address, acceptor).getPort();
    transport.schedulePeriodic(
        Duration.ofNanos(Coordinator.TICK_NS), () -> runGuarded(() -> tick(logsMembers)));
  }

  /**
   * Starts a separate coordinator on its own transport. It takes the job's name, the peer timeout
   * and the keys from {@code settings}, but emulates no link.
   */
  public static CoordinatorServer standalone(
      InetSocketAddress address, TransportSettings settings, ViewStore store, boolean logsMembers) {
    Coordinator coordinator = Coordinator.standalone(store);
    Transport transport =
        new NettyTransport(
            settings.withPeers(WorkerSettings.MAX_SIZE).withLink(null, Site.NONE),
            ChannelProvider.tcp());
    try {
      return new CoordinatorServer(coordinator, transport, address, logsMembers);
    } catch (RuntimeException e) {
      transport.close();
      throw e;
    }
  }

  /** A coordinator that cannot store a view must not announce it, so any failure stops it. */
  private synchronized void runGuarded(Runnable step) {
    try {
      if (!failure.isDone()) {
        step.run();
      }
    } catch (RuntimeException e) {
      LOG.error("The coordinator has stopped: {}", ErrorText.reason(e));
      failure.complete(e);
    }
    notifyAll();
  }

  private void tick(boolean logsMembers) {
    coordinator.tick();
    String members = logsMembers ? coordinator.describeMembers() : "";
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

  /** Returns a future that completes if the coordinator fails, for example on a full disk. */
  public CompletableFuture<RuntimeException> failure() {
    return failure;
  }

  public synchronized Status status() {
    return coordinator.status(transport.settings().job());
  }

  /** Returns how many of the world's members are connected. */
  public synchronized long connectedMembers() {
    return coordinator.connectedMembers();
  }

  /** Whether a rank was evicted while it was silent, and has not been a member since. */
  public synchronized boolean hasEvicted(int rank) {
    return coordinator.hasEvicted(rank);
  }

  /** See {@link Coordinator#stopFormingGroups}. */
  public void stopFormingGroups() {
    runGuarded(coordinator::stopFormingGroups);
  }

  /** Waits until no member needs the coordinator. Returns false on a timeout. */
  public boolean awaitUnneeded(Duration timeout) throws InterruptedException {
    return awaitUnneeded(Coordinator::isNeeded, timeout);
  }

  /** Waits while {@code needed} holds. Returns false on a timeout. */
  public synchronized boolean awaitUnneeded(Predicate<Coordinator> needed, Duration timeout)
      throws InterruptedException {
    long deadlineNs = System.nanoTime() + timeout.toNanos();
    while (needed.test(coordinator) && !failure.isDone()) {
      long leftNs = deadlineNs - System.nanoTime();
      if (leftNs <= 0) {
        return false;
      }
      TimeUnit.NANOSECONDS.timedWait(this, leftNs);
    }
    return true;
  }

  /** Closes the transport. */
  @Override
  public void close() {
    transport.close();
  }
}
