package io.gradwire;

import static java.util.concurrent.TimeUnit.MINUTES;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.internal.election.StandaloneNodeServer;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.membership.CoordinatorMessage.Status;
import io.gradwire.internal.membership.StatusQuery;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.netty.NettyTransport;
import io.gradwire.transport.internal.trust.KeyFile;
import io.gradwire.transport.internal.trust.KeyIdentity;
import io.gradwire.transport.internal.trust.TrustConfig;
import io.netty.buffer.UnpooledByteBufAllocator;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/**
 * Elastic jobs with no fixed coordinator, on threads and loopback sockets. A peer timeout of an
 * hour shows that no recovery waits for it.
 */
class MovingCoordinatorTest {
  private final UnpooledByteBufAllocator allocator = new UnpooledByteBufAllocator(true);
  private final ExecutorService threads = Executors.newCachedThreadPool();
  private final Map<String, String> environment = new HashMap<>();
  private final List<Worker> workers = new ArrayList<>();
  private final HostPort home = freeAddress();
  private TrustConfig statusTrust = TrustConfig.NONE;
  private Path keyFolder;

  private static HostPort freeAddress() {
    try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      return new HostPort("127.0.0.1", socket.getLocalPort());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** A worker that goes from one join point to the next. */
  private final class Worker {
    final BlockingQueue<List<Integer>> rounds = new LinkedBlockingQueue<>();
    final DisconnectableTransport transport;
    final CompletableFuture<Communicator> world = new CompletableFuture<>();
    final Future<?> end;
    volatile boolean stopping;

    Worker(Map<String, String> variables) {
      Map<String, String> all = new HashMap<>(environment);
      all.putAll(variables);
      WorkerSettings settings = WorkerSettings.read(all, Map.of());
      transport =
          new DisconnectableTransport(
              new NettyTransport(settings.transport(), ChannelProvider.tcp(), allocator));
      end = threads.submit(() -> run(settings));
      workers.add(this);
    }

    private void run(WorkerSettings settings) {
      try (Communicator joined = GroupCommunicator.join(settings, () -> transport)) {
        world.complete(joined);
        while (!stopping) {
          joined.joinPoint();
          rounds.clear();
          rounds.add(joined.view().members());
        }
      }
    }

    void awaitMembers(Integer... ranks) throws InterruptedException {
      List<Integer> members;
      do {
        members = rounds.poll(1, MINUTES);
        assertThat(members).as("a round with %s", List.of(ranks)).isNotNull();
      } while (!members.equals(List.of(ranks)));
    }

    void kill() {
      transport.setDisconnected(true);
      transport.close(Duration.ZERO);
      world.join().leave(Duration.ZERO);
    }

    /** Returns once its ports are free. */
    void leave() {
      assertThat(world.join().leave(Duration.ofMinutes(1))).isTrue();
      assertThatThrownBy(end::get).hasMessageContaining("left the group");
    }
  }

  private List<Worker> startJob(int size, int minMembers, Map<String, String> variables) {
    environment.putAll(
        Map.of(
            "WORLD_SIZE",
            "" + size,
            "GRADWIRE_MIN_MEMBERS",
            "" + minMembers,
            "MASTER_ADDR",
            home.host(),
            "MASTER_PORT",
            "" + home.port(),
            "GRADWIRE_PEER_TIMEOUT",
            "1h",
            // The link keeps idle rounds from taking all the processor's time.
            "GRADWIRE_LINK",
            "100mbit,10ms"));
    environment.putAll(variables);
    return new ArrayList<>(IntStream.range(0, size).mapToObj(this::start).toList());
  }

  private Worker start(int rank) {
    String key = keyFolder == null ? "" : keyFolder.resolve(rank + ".key").toString();
    return new Worker(Map.of("RANK", "" + rank, "GRADWIRE_KEY_FILE", key));
  }

  /** Asks after each of the worker's rounds until so many members vote, and returns that status. */
  private Status awaitVoters(Worker worker, HostPort address, int count)
      throws InterruptedException {
    while (true) {
      assertThat(worker.rounds.poll(1, MINUTES)).isNotNull();
      try {
        Status status = StatusQuery.fetch(address, statusTrust, Duration.ofMinutes(1));
        if (status.voters().size() == count) {
          return status;
        }
      } catch (UncheckedIOException duringAnElection) {
        assertThat(duringAnElection).hasMessageContaining("cannot get a status");
      }
    }
  }

  @AfterEach
  void stopWorkers() throws InterruptedException {
    workers.forEach(worker -> worker.stopping = true);
    threads.shutdownNow();
    assertThat(threads.awaitTermination(1, MINUTES)).isTrue();
  }

  @Test
  @Tag("slow")
  void aJobOutlivesEveryOneOfItsWorkersInTurn() throws Exception {
    List<Worker> ranks = startJob(3, 1, Map.of());
    for (int rank = 0; rank < 3; rank++) {
      int killed = rank;
      Worker survivor = ranks.get((rank + 1) % 3);
      awaitVoters(survivor, home, 3);

      ranks.get(rank).kill();
      survivor.awaitMembers(
          IntStream.range(0, 3).filter(other -> other != killed).boxed().toArray(Integer[]::new));
      ranks.set(rank, start(rank));
      ranks.get(rank).awaitMembers(0, 1, 2);
    }
  }

  @Test
  void twoWorkersOutliveTheLossOfRankOneAndThenTheLeavingOfRankZero() throws Exception {
    List<Worker> ranks = startJob(2, 1, Map.of());
    ranks.get(1).awaitMembers(0, 1);
    ranks.get(1).kill();
    ranks.get(0).awaitMembers(0);
    Worker second = start(1);
    second.awaitMembers(0, 1);

    ranks.get(0).leave();
    second.awaitMembers(1);

    start(0).awaitMembers(0, 1);
  }

  @Test
  void aNewWorkerMayDialAnyMemberWhileRankZeroIsGone() throws Exception {
    List<Worker> ranks = startJob(4, 2, Map.of());
    Status status = awaitVoters(ranks.get(0), home, 3);
    HostPort nonVoter =
        status.workerStatus().stream()
            .map(row -> row.worker())
            .filter(member -> !status.voters().contains(member.rank()))
            .findFirst()
            .orElseThrow()
            .address();
    ranks.get(0).kill();
    ranks.get(1).awaitMembers(1, 2, 3);

    new Worker(Map.of("GRADWIRE_COORDINATOR", nonVoter.toString())).awaitMembers(0, 1, 2, 3);
  }

  @Test
  @Tag("slow")
  void aMinorityOfTheVotersWaitsAndSaysWhy() throws Exception {
    List<Worker> ranks =
        startJob(3, 1, Map.of("GRADWIRE_PEER_TIMEOUT", "2s", "GRADWIRE_JOIN_TIMEOUT", "4s"));
    awaitVoters(ranks.get(0), home, 3);

    ranks.subList(0, 2).forEach(worker -> worker.transport.setDisconnected(true));

    assertThatThrownBy(ranks.get(2).end::get)
        .hasCauseInstanceOf(GroupLostException.class)
        .hasMessageContainingAll("takes 2 of the 3 voters", "died or are cut off");
  }

  @Test
  void theLossOfTheOnlyVoterFailsTheJobAtOnceAndRankZeroDoesNotStartItAgainAlone()
      throws Exception {
    List<Worker> ranks = startJob(2, 1, Map.of());
    ranks.get(1).awaitMembers(0, 1);

    ranks.get(0).kill();

    assertThatThrownBy(ranks.get(1).end::get)
        .hasMessageContainingAll("rank 0", "GRADWIRE_COORDINATOR");
    assertThatThrownBy(new Worker(Map.of("RANK", "0", "GRADWIRE_JOIN_TIMEOUT", "1s")).end::get)
        .hasMessageContainingAll("may have finished since it lost rank 0", ".voters");
  }

  @Test
  @Tag("slow")
  void anElectedCoordinatorWhoseKeyIsRemovedIsReplacedAndEvicted(@TempDir Path folder)
      throws Exception {
    List<KeyIdentity> keys = Stream.generate(KeyIdentity::generate).limit(3).toList();
    List<String> lines =
        keys.stream().map(key -> key.fingerprint() + " worker coordinator").toList();
    Path allowed = Files.write(folder.resolve("allowed"), lines);
    for (int rank = 0; rank < 3; rank++) {
      KeyFile.write(keys.get(rank), folder.resolve(rank + ".key"));
    }
    keyFolder = folder;
    List<Worker> ranks = startJob(3, 2, Map.of("GRADWIRE_ALLOW_FILE", allowed.toString()));
    statusTrust = new TrustConfig(keys.get(0), null, false);
    awaitVoters(ranks.get(1), home, 3);

    Files.move(
        Files.write(folder.resolve("next"), lines.subList(1, 3)),
        allowed,
        StandardCopyOption.ATOMIC_MOVE);

    ranks.get(1).awaitMembers(1, 2);
  }

  /** A worker that advertises a closed port cannot be dialled, as if it were behind NAT. */
  @Test
  @Tag("slow")
  void aMemberThatOnlyARelayReachesCanBeElected() throws Exception {
    String secret = "the words that this job has in common";
    TransportSettings service =
        WorkerSettings.readForService(Map.of(), Map.of(SettingKey.SECRET, secret));
    try (NettyTransport relay = new NettyTransport(service, ChannelProvider.tcp())) {
      int port =
          relay.serveAsRelay(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0)).getPort();
      statusTrust = service.trust();
      List<Worker> ranks =
          startJob(
              3,
              2,
              Map.of(
                  "GRADWIRE_SECRET",
                  secret,
                  "GRADWIRE_RELAYS",
                  "127.0.0.1:" + port,
                  "GRADWIRE_ADVERTISE",
                  ":" + freeAddress().port()));
      awaitVoters(ranks.get(1), home, 3);

      ranks.get(0).kill();
      ranks.get(1).awaitMembers(1, 2);

      start(0).awaitMembers(0, 1, 2);
    }
  }

  @Test
  @Tag("slow")
  void separateCoordinatorsTakeOverFromEachOtherAndOutliveAllWorkersButOne() throws Exception {
    List<HostPort> addresses = List.of(freeAddress(), freeAddress(), freeAddress());
    List<StandaloneNodeServer> coordinators = new ArrayList<>();
    try {
      for (HostPort address : addresses) {
        // Each has itself first in its list.
        List<HostPort> ownList = new ArrayList<>(addresses);
        Collections.rotate(ownList, -addresses.indexOf(address));
        coordinators.add(
            new StandaloneNodeServer(
                address.resolve(),
                ownList,
                new TransportSettings("default", Duration.ofHours(1), 1, null)));
      }
      String list = addresses.stream().map(HostPort::toString).collect(Collectors.joining(","));
      List<Worker> ranks = startJob(4, 1, Map.of("GRADWIRE_COORDINATOR", list));
      do {
        ranks.get(3).awaitMembers(0, 1, 2, 3);
      } while (!coordinators.stream().allMatch(each -> each.voters() == 3));

      coordinators.remove(0).close();
      ranks.subList(0, 3).forEach(Worker::kill);

      ranks.get(3).awaitMembers(3);
    } finally {
      coordinators.forEach(StandaloneNodeServer::close);
    }
  }
}
