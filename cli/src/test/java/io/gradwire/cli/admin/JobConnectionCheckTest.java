package io.gradwire.cli.admin;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.google.gson.JsonObject;
import io.gradwire.Communicator;
import io.gradwire.cli.process.LocalPorts;
import io.gradwire.internal.membership.CoordinatorServer;
import io.gradwire.internal.membership.ViewStore;
import io.gradwire.internal.settings.WorkerSettings;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;

class JobConnectionCheckTest {
  private static final String SECRET = "a secret with at least 32 characters in it";
  private static final Duration TIMEOUT = Duration.ofMinutes(1);

  private final Map<String, String> shown = new HashMap<>();

  private static CoordinatorServer startCoordinator(Map<String, String> environment) {
    return CoordinatorServer.standalone(
        new InetSocketAddress(InetAddress.getLoopbackAddress(), 0),
        WorkerSettings.readForService(environment, Map.of()),
        ViewStore.NONE,
        false);
  }

  private JsonObject check(int port, Map<String, String> more) throws InterruptedException {
    Map<String, String> environment = new HashMap<>(more);
    environment.put("GRADWIRE_COORDINATOR", "127.0.0.1:" + port);
    return JobConnectionCheck.of(environment, TIMEOUT, shown::put).orElseThrow().run().asObject();
  }

  @Test
  void withNoJobNamedThereIsNothingToDial() {
    assertThat(JobConnectionCheck.of(Map.of(), TIMEOUT, shown::put)).isEmpty();
    assertThat(JobConnectionCheck.of(Map.of("MASTER_ADDR", "127.0.0.1"), TIMEOUT, shown::put))
        .isEmpty();
  }

  /** A busy machine can only make the link seem slower than it is. */
  @Test
  void aProbeWithTheSecretSeesTheLinkAndIsDialledBack() throws InterruptedException {
    try (CoordinatorServer job = startCoordinator(Map.of("GRADWIRE_SECRET", SECRET))) {
      JsonObject report =
          check(
              job.port(),
              Map.of("GRADWIRE_SECRET", SECRET, "GRADWIRE_LINK", "up=3mbit,down=12mbit,rtt=40ms"));

      assertThat(report.toString())
          .contains(
              "\"reachable\":true",
              "\"seen_as\":\"127.0.0.1\"",
              "\"behind_nat\":false",
              "\"can_be_dialled\":true",
              "\"fault\":null");
      assertThat(report.get("round_trip_ms").getAsDouble()).isGreaterThanOrEqualTo(20);
      assertThat(report.get("up_mbit").getAsDouble()).isStrictlyBetween(0.0, 4.0);
      assertThat(report.get("down_mbit").getAsDouble()).isStrictlyBetween(0.0, 16.0);
    }
  }

  @Test
  void aProbeWithoutTheSecretLearnsNothing() throws InterruptedException {
    try (CoordinatorServer job = startCoordinator(Map.of("GRADWIRE_SECRET", SECRET))) {
      for (Map<String, String> wrong :
          List.of(Map.<String, String>of(), Map.of("GRADWIRE_SECRET", SECRET + "?"))) {
        assertThat(check(job.port(), wrong).toString())
            .contains("\"reachable\":false", "\"name\":null", "\"seen_as\":null");
        assertThat(shown.get("Job")).contains("GRADWIRE_SECRET");
      }
    }
  }

  @Test
  void anotherJobsNameAndAPortThatIsNotForwardedAreExplained() throws Exception {
    try (CoordinatorServer job = startCoordinator(Map.of("GRADWIRE_JOB", "nightly"));
        ServerSocket other = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      CompletableFuture<Void> hangUp =
          CompletableFuture.runAsync(
              () -> {
                try {
                  other.accept().close();
                } catch (IOException e) {
                  throw new UncheckedIOException(e);
                }
              });
      JsonObject report =
          check(job.port(), Map.of("GRADWIRE_ADVERTISE", ":" + other.getLocalPort()));
      hangUp.get();

      assertThat(report.get("can_be_dialled").getAsBoolean()).isFalse();
      assertThat(report.get("down_mbit").getAsDouble()).isPositive();
      assertThat(shown.get("Inbound")).contains("cannot dial", "GRADWIRE_RELAYS");
      assertThat(shown.get("Job")).contains("\"nightly\"", "GRADWIRE_JOB");
    }
  }

  @Test
  void theFirstAddressThatAnswersIsProbedAndItsJobGoesOn() throws Exception {
    int port = LocalPorts.findFree();
    int memberPort = LocalPorts.findFree();
    CompletableFuture<Communicator> second =
        CompletableFuture.supplyAsync(() -> worker(1, port).bind(":" + memberPort).build());
    try (Communicator first = worker(0, port).build();
        Communicator other = second.get();
        CoordinatorServer foreign = startCoordinator(Map.of("GRADWIRE_SECRET", SECRET))) {
      for (Map<String, String> environment :
          List.of(
              Map.of("MASTER_ADDR", "127.0.0.1", "MASTER_PORT", "" + port),
              Map.of(
                  "GRADWIRE_COORDINATOR",
                  "127.0.0.1:" + foreign.port() + ",127.0.0.1:" + memberPort))) {
        assertThat(
                JobConnectionCheck.of(environment, TIMEOUT, shown::put)
                    .orElseThrow()
                    .run()
                    .toString())
            .contains("\"can_be_dialled\":true", "\"fault\":null");
      }

      CompletableFuture<Void> barrier = CompletableFuture.runAsync(other::barrier);
      first.barrier();
      barrier.get();
    }
  }

  private static Communicator.Builder worker(int rank, int port) {
    return Communicator.builder().rank(rank).size(2).minMembers(1).master("127.0.0.1", port);
  }

  @Test
  void anAddressOfNoInterfaceMeansNatAndANameIsNeverLookedUp() throws IOException {
    assertThat(JobConnectionCheck.isOwnAddress("127.0.0.1")).isTrue();
    assertThat(JobConnectionCheck.isOwnAddress("203.0.113.9")).isFalse();
    assertThat(JobConnectionCheck.isOwnAddress("2001:db8:0:0:0:0:0:9%eth7")).isFalse();
    assertThatThrownBy(() -> JobConnectionCheck.isOwnAddress("localhost"))
        .hasMessageContaining("did not tell");
  }
}
