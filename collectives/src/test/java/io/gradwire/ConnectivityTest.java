package io.gradwire;

import static io.gradwire.RendezvousTest.freePort;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.gradwire.compress.Tensor;
import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.membership.StatusQuery;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.netty.NettyTransport;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.NetworkInterface;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/**
 * How pairs of workers reach each other under TLS. A worker that advertises a closed port simulates
 * NAT.
 */
@Tag("slow")
class ConnectivityTest {
  private static final String SECRET = "the words that this job has in common";
  private static final TransportSettings SERVICE =
      WorkerSettings.readForService(Map.of(), Map.of(SettingKey.SECRET, SECRET));

  private final int port = freePort();
  private final int nowhere = freePort();

  private Communicator.Builder rank(int rank, int size) {
    return Communicator.builder()
        .rank(rank)
        .size(size)
        .master("127.0.0.1", port)
        .secret(SECRET)
        .peerTimeout(Duration.ofSeconds(6))
        .callTimeout(Duration.ofMinutes(1));
  }

  private Communicator.Builder behindNat(int rank, int size) {
    return rank(rank, size).advertise(":" + nowhere);
  }

  /** All-reduces a tensor of ones that is large enough for stripes, and returns the sum. */
  private static int count(Communicator world) {
    float[] ones = new float[50_000];
    Arrays.fill(ones, 1);
    world.allReduce(Tensor.wrap(ones), ReduceOp.SUM);
    assertThat(ones[ones.length - 1]).isEqualTo(ones[0]);
    return (int) ones[0];
  }

  /** Runs rounds until rank 0 finds that a condition holds. */
  private static void countUntil(Communicator world, Callable<Boolean> done) throws Exception {
    float[] stop = {0};
    while (stop[0] == 0) {
      assertThat(count(world)).isEqualTo(world.size());
      stop[0] = world.rank() == 0 && done.call() ? 1 : 0;
      world.allReduce(Tensor.wrap(stop), ReduceOp.SUM);
    }
  }

  private List<List<CoordinatorMessage.RelayPath>> paths() throws InterruptedException {
    HostPort coordinator = new HostPort("127.0.0.1", port);
    return StatusQuery.fetch(coordinator, SERVICE.trust(), Duration.ofMinutes(1))
        .workerStatus()
        .stream()
        .map(workerStatus -> workerStatus.progress().paths())
        .toList();
  }

  private static <T> T in(Communicator.Builder builder, LocalGroup.Work<T> work) {
    try (Communicator world = builder.build()) {
      return work.run(world);
    } catch (Exception e) {
      throw new AssertionError(e);
    }
  }

  @Test
  void aLowerRankThatCannotBeDialledDialsTheOthers() {
    assertThat(
            LocalGroup.onThreads(
                3, i -> in(i == 0 ? behindNat(i, 3) : rank(i, 3), ConnectivityTest::count)))
        .containsOnly(3);
  }

  @Test
  void twoThatCannotBeDialledAreToldOfRelays() {
    List<Throwable> failures =
        LocalGroup.onThreads(
            2, i -> catchThrowable(behindNat(i, 2).peerTimeout(Duration.ofSeconds(1))::build));

    assertThat(failures)
        .allSatisfy(
            failure ->
                assertThat(failure)
                    .hasMessageContainingAll(
                        ":" + nowhere + ") cannot be reached", "GRADWIRE_RELAYS"));
  }

  @Test
  void onlyPairsThatNeedARelayTakeOneAndTheyOutliveIt() {
    InetSocketAddress any = new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
    int sparePort = freePort();
    try (NettyTransport first = new NettyTransport(SERVICE, ChannelProvider.tcp());
        NettyTransport second = new NettyTransport(SERVICE, ChannelProvider.tcp())) {
      List<String> relays =
          List.of("localhost:" + first.serveAsRelay(any).getPort(), "localhost:" + sparePort);
      LocalGroup.Work<Integer> work =
          world -> {
            countUntil(world, () -> paths().equals(through(relays.get(0))));
            if (world.rank() == 0) {
              second.serveAsRelay(new InetSocketAddress(any.getAddress(), sparePort));
              first.close();
            }
            countUntil(world, () -> paths().equals(through(relays.get(1))));
            try (Communicator pair = world.rank() < 2 ? world.group("pair", List.of(0, 1)) : null) {
              return pair == null ? 2 : count(pair);
            }
          };

      assertThat(
              LocalGroup.onThreads(
                  3,
                  i ->
                      in(
                          (i < 2 ? behindNat(i, 3) : rank(i, 3))
                              .relays(String.join(",", relays))
                              .connections(2),
                          work)))
          .containsOnly(2);
    }
  }

  private static List<List<CoordinatorMessage.RelayPath>> through(String relay) {
    CoordinatorMessage.RelayPath direct = new CoordinatorMessage.RelayPath("", List.of(2));
    return List.of(
        List.of(direct, new CoordinatorMessage.RelayPath(relay, List.of(1))),
        List.of(direct),
        List.of());
  }

  @Test
  void aGroupFormsOverIpv6() throws IOException {
    assumeTrue(
        NetworkInterface.getByInetAddress(InetAddress.getByName("::1")) != null,
        "this machine has no IPv6 loopback");

    assertThat(
            LocalGroup.onThreads(
                3, i -> in(rank(i, 3).master("::1", port), ConnectivityTest::count)))
        .containsOnly(3);
  }
}
