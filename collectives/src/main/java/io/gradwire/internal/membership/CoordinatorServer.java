package io.gradwire.internal.membership;

import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.Transport;
import java.io.UncheckedIOException;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Predicate;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Runs a {@link Coordinator} on a transport's port and I/O thread. Any thread may call its methods.
 */
public final class CoordinatorServer {
  private static final Logger LOG = LoggerFactory.getLogger(CoordinatorServer.class);

  private final Coordinator coordinator;
  private final String job;
  private final CompletableFuture<RuntimeException> failure = new CompletableFuture<>();
  private final int port;
  private List<String> loggedMembers = List.of();

  /**
   * Starts serving, until the transport closes.
   *
   * @param logsMembers whether to log each change of members
   * @throws UncheckedIOException if the port is in use
   */
  public CoordinatorServer(
      Coordinator coordinator,
      String job,
      Transport transport,
      InetSocketAddress address,
      boolean logsMembers) {
    this.coordinator = coordinator;
    this.job = job;
    coordinator.setTrust(transport.settings().trust());
    port =
        transport
            .listen(address, new CoordinatorAcceptor(coordinator, job, this::runGuarded))
            .getPort();
    transport.schedulePeriodic(
        Duration.ofNanos(Coordinator.TICK_NS), () -> runGuarded(() -> tick(logsMembers)));
  }

  /**
   * A coordinator that cannot store a view must not announce it, so any failure stops it
   * permanently.
   */
  private synchronized void runGuarded(Runnable step) {
    try {
      if (!failure.isDone()) {
        step.run();
      }
    } catch (RuntimeException e) {
      LOG.error("The coordinator has stopped: {}", Addresses.reason(e));
      failure.complete(e);
    }
    notifyAll();
  }

  private void tick(boolean logsMembers) {
    coordinator.tick();
    if (logsMembers) {
      CoordinatorMessage.Status status = coordinator.status(job);
      List<String> members =
          status.view() == 0
              ? List.of()
              : status.workerStatus().stream()
                  .filter(workerStatus -> workerStatus.state().isMember())
                  .map(workerStatus -> workerStatus.worker().toString())
                  .toList();
      if (!members.equals(loggedMembers)) {
        loggedMembers = members;
        LOG.info(
            members.isEmpty() ? "The group has ended" : "Members: {}", String.join(", ", members));
      }
    }
  }

  public int port() {
    return port;
  }

  /** Returns a future that completes if the coordinator fails, for example on a full disk. */
  public CompletableFuture<RuntimeException> failure() {
    return failure;
  }

  public synchronized CoordinatorMessage.Status status() {
    return coordinator.status(job);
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
}
