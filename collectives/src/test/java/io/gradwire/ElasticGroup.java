package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.internal.membership.Coordinator;
import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.membership.CoordinatorServer;
import io.gradwire.internal.membership.ViewStore;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.telemetry.CallEvent;
import io.gradwire.internal.telemetry.TelemetryObserver;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.netty.NettyTransport;
import io.netty.buffer.UnpooledByteBufAllocator;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.function.Predicate;
import java.util.stream.IntStream;

/**
 * Runs real members on threads and loopback sockets under a separate coordinator, so that a test
 * can inject faults. It checks for leaks.
 */
public final class ElasticGroup implements AutoCloseable {
  private final UnpooledByteBufAllocator allocator = new UnpooledByteBufAllocator(true);
  private final Map<String, String> environment = new HashMap<>();
  private final Map<Communicator, DisconnectableTransport> transports = new ConcurrentHashMap<>();
  private final ExecutorService threads = Executors.newCachedThreadPool();
  private final Transport coordinator;
  private final CoordinatorServer server;

  public ElasticGroup(int size, int minMembers) {
    this(size, minMembers, Map.of());
  }

  public ElasticGroup(int size, int minMembers, Map<String, String> variables) {
    coordinator =
        new NettyTransport(
            new TransportSettings("default", Duration.ofMinutes(1), size, null),
            ChannelProvider.tcp(),
            allocator);
    server =
        new CoordinatorServer(
            Coordinator.standalone(ViewStore.NONE),
            coordinator,
            new InetSocketAddress(InetAddress.getLoopbackAddress(), 0),
            false);
    int port = server.port();
    environment.putAll(
        Map.of(
            "WORLD_SIZE",
            "" + size,
            "GRADWIRE_MIN_MEMBERS",
            "" + minMembers,
            "GRADWIRE_COORDINATOR",
            "127.0.0.1:" + port,
            "GRADWIRE_CALL_TIMEOUT",
            "2m",
            "GRADWIRE_THREADS",
            "1"));
    environment.putAll(variables);
  }

  /** Starts a worker. A rank of -1 asks for any free rank. */
  public <T> Future<T> start(int rank, LocalGroup.Work<T> work) {
    return start(rank, Map.of(), work);
  }

  /** Starts a worker that has variables of its own. */
  public <T> Future<T> start(int rank, Map<String, String> own, LocalGroup.Work<T> work) {
    Map<String, String> variables = new HashMap<>(environment);
    variables.putAll(own);
    return threads.submit(
        () -> {
          WorkerSettings settings =
              WorkerSettings.read(
                  variables, rank < 0 ? Map.of() : Map.of(SettingKey.RANK, "" + rank));
          DisconnectableTransport transport =
              new DisconnectableTransport(
                  new NettyTransport(settings.transport(), ChannelProvider.tcp(), allocator));
          try (Communicator world = GroupCommunicator.join(settings, () -> transport)) {
            transports.put(world, transport);
            return work.run(world);
          }
        });
  }

  /** Runs the work on every rank, and returns the results by rank. */
  public <T> List<T> run(LocalGroup.Work<T> work) {
    List<Future<T>> all =
        IntStream.range(0, Integer.parseInt(environment.get("WORLD_SIZE")))
            .mapToObj(rank -> start(rank, work))
            .toList();
    return LocalGroup.onThreads(
        all.size(),
        rank -> {
          try {
            return all.get(rank).get();
          } catch (InterruptedException | ExecutionException e) {
            throw new CompletionException(e);
          }
        });
  }

  /** A worker's program, which is told whether it runs in the replacement of rank 1. */
  public interface ReplacedWork<T> {
    T run(Communicator world, boolean isReplacement);
  }

  /**
   * Runs the work on every rank, and again in a replacement once rank 1 has returned. Rank 1's
   * result is the replacement's.
   *
   * @param stopOthers runs if a worker fails
   */
  public <T> List<T> runReplacingRankOne(ReplacedWork<T> work, Runnable stopOthers) {
    return run(
        world -> {
          try {
            T result = work.run(world, false);
            return world.rank() == 1 ? start(1, late -> work.run(late, true)).get() : result;
          } catch (RuntimeException | ExecutionException | AssertionError e) {
            stopOthers.run();
            throw e;
          }
        });
  }

  DisconnectableTransport transportOf(Communicator world) {
    return transports.get(world);
  }

  /** Stops a worker without notifying the others. */
  public void kill(Communicator world) {
    transports.get(world).setDisconnected(true);
    transports.get(world).close(Duration.ZERO);
    world.leave(Duration.ZERO);
  }

  /** Returns a latch that opens once the worker is alone in its view, even if it makes no call. */
  public static CountDownLatch whenAlone(Communicator world) {
    CountDownLatch alone = new CountDownLatch(1);
    WorkerContext.of(world)
        .telemetry()
        .observers()
        .add(
            new SilentObserver() {
              @Override
              public void onViewChanged(int number, List<Integer> members) {
                if (members.equals(List.of(world.rank()))) {
                  alone.countDown();
                }
              }
            });
    return alone;
  }

  /** Opens if a worker's group fails from now on, even if it makes no call. */
  public static CountDownLatch whenFailed(Communicator world) {
    CountDownLatch failed = new CountDownLatch(1);
    WorkerContext.of(world)
        .telemetry()
        .observers()
        .add(
            new SilentObserver() {
              @Override
              public void failed(String reason) {
                failed.countDown();
              }
            });
    return failed;
  }

  private abstract static class SilentObserver implements TelemetryObserver {
    @Override
    public void onJoined(Worker worker) {}

    @Override
    public void onViewChanged(int number, List<Integer> members) {}

    @Override
    public void onCallFinished(CallEvent event) {}

    @Override
    public void onWaited(String group, List<Integer> peers, long startNs, long endNs) {}

    @Override
    public void onResidualMeasured(String group, String reducer, double residualNorm) {}
  }

  /** Waits until the coordinator has exactly these sub-groups. */
  public void awaitSubgroups(String... paths) throws InterruptedException {
    assertThat(
            server.awaitUnneeded(
                served -> !served.subgroups().equals(Set.of(paths)), Duration.ofMinutes(1)))
        .isTrue();
  }

  /**
   * Waits until all workers have gone, and returns the rank whose exit status a launcher would
   * report for the job.
   */
  public int lastLeader() throws InterruptedException {
    assertThat(server.awaitUnneeded(served -> served.connectedMembers() > 0, Duration.ofMinutes(1)))
        .isTrue();
    return server.status().leader().rank();
  }

  /** Waits until the coordinator's status meets a condition. */
  public void awaitStatus(Predicate<CoordinatorMessage.Status> condition)
      throws InterruptedException {
    assertThat(
            server.awaitUnneeded(served -> !condition.test(server.status()), Duration.ofMinutes(1)))
        .as("%s", server.status())
        .isTrue();
  }

  public void cutConnections(Communicator world) {
    transports.get(world).resetConnections();
  }

  public void setDisconnected(Communicator world, boolean disconnected) {
    transports.get(world).setDisconnected(disconnected);
  }

  @Override
  public void close() throws InterruptedException {
    threads.shutdownNow();
    assertThat(threads.awaitTermination(1, TimeUnit.MINUTES)).isTrue();
    coordinator.close(Duration.ZERO);
    assertThat(allocator.metric().usedDirectMemory()).as("bytes leaked").isZero();
  }
}
