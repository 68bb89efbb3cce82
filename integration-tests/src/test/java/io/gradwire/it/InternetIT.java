package io.gradwire.it;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.cli.process.LocalPorts;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Tests keys, secrets and relays, set up as in the manual. A closed port simulates NAT. */
@Tag("slow")
class InternetIT {
  @TempDir Path folder;

  private static String printedBy(Map<String, String> variables, String command, String... more)
      throws Exception {
    try (TestProcess run = TestProcess.gradwire(variables, command, more)) {
      return run.output().get(0);
    }
  }

  private static TestProcess relay(Map<String, String> variables, String address) throws Exception {
    TestProcess run = TestProcess.gradwire(variables, "relay", address);
    run.awaitOutput("The relay listens on " + address);
    return run;
  }

  @Test
  void workersWithASecretSurviveLosingARelayThatHasOnlyAKey() throws Exception {
    String secret = printedBy(Map.of(), "keygen --secret");
    Path key = folder.resolve("relay.key");
    Path list =
        Files.write(
            folder.resolve("allowed"),
            List.of(
                printedBy(Map.of(), "keygen --role relay", key.toString()),
                printedBy(Map.of("GRADWIRE_SECRET", secret), "keygen --show")));
    Map<String, String> keyed =
        Map.of("GRADWIRE_KEY_FILE", key.toString(), "GRADWIRE_ALLOW_FILE", list.toString());
    List<String> relays =
        List.of("127.0.0.1:" + LocalPorts.findFree(), "127.0.0.1:" + LocalPorts.findFree());
    Map<String, String> shared = new HashMap<>(Map.of("GRADWIRE_SECRET", secret));
    shared.put("GRADWIRE_ALLOW_FILE", list.toString());
    shared.put("GRADWIRE_RELAYS", String.join(",", relays));
    shared.put("GRADWIRE_ADVERTISE", ":" + LocalPorts.findFree());

    try (ElasticJobFixture job = new ElasticJobFixture(folder, false, "1m", shared);
        TestProcess first = relay(keyed, relays.get(0))) {
      List<TestProcess> workers = job.startWorkers();
      try (TestProcess second = relay(keyed, relays.get(1))) {
        first.close();
        while (job.status().get("paths").toString().split(relays.get(1), -1).length <= 3) {
          workers.get(0).awaitError("round \\d+");
        }
        job.finish(workers);

        assertThat(workers)
            .allSatisfy(run -> assertThat(run.errors()).containsOnlyOnce(" counts "));
        assertThat(List.of(first, second, workers.get(0)))
            .noneMatch(run -> run.errors().contains(secret));
      }
    }
  }
}
