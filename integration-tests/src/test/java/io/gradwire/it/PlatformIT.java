package io.gradwire.it;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import com.google.gson.JsonElement;
import com.google.gson.JsonParser;
import io.gradwire.cli.process.LocalPorts;
import java.io.IOException;
import java.io.InputStream;
import java.net.Proxy;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Tests a job with metrics and a trace, whose ranks come from a launcher's variables. */
class PlatformIT {
  private static final String SERVING = "Metrics are at (\\S+)/metrics";

  @TempDir Path folder;

  private TestProcess rank(int index, String coordinator) throws IOException {
    Map<String, String> variables = new HashMap<>(TestProcess.FAST_START_VARIABLES);
    variables.putAll(
        Map.of(
            "JOB_COMPLETION_INDEX",
            "" + index,
            "WORLD_SIZE",
            "2\r",
            "GRADWIRE_COORDINATOR",
            coordinator));
    return TestProcess.gradwire(
        variables,
        "bench allreduce --cold -b 4KB -e 4KB -w 0 -n 3 --metrics-port 0 --trace",
        folder.resolve("trace.json").toString());
  }

  private static String get(TestProcess process, String path) throws Exception {
    process.awaitError(".*" + SERVING);
    String address = process.errors().replaceFirst("(?s).*" + SERVING + ".*", "$1");
    try (InputStream in =
        URI.create(address + path).toURL().openConnection(Proxy.NO_PROXY).getInputStream()) {
      return new String(in.readAllBytes(), UTF_8);
    }
  }

  @Test
  void theRanksOfAnIndexedJobAreHealthyWhileTheyWaitAndShareOneTrace() throws Exception {
    String address = "127.0.0.1:" + LocalPorts.findFree();
    try (TestProcess coordinator =
            TestProcess.gradwire(
                TestProcess.FAST_START_VARIABLES,
                "coordinator --metrics-port 0 " + address + " --state",
                folder.resolve("view").toString());
        TestProcess first = rank(0, address)) {
      coordinator.awaitOutput(".* listens on .*");
      assertThat(get(first, "/health")).isEqualTo("joining\n");
      assertThat(get(coordinator, "/metrics")).contains("gradwire_members 0", "gradwire_socket_");

      try (TestProcess second = rank(1, address)) {
        assertThat(second.output()).isEmpty();
        assertThat(first.output()).anyMatch(line -> line.strip().startsWith("4000"));
      }
    }

    assertThat(
            JsonParser.parseString(Files.readString(folder.resolve("trace.json")) + "]")
                .getAsJsonArray()
                .asList()
                .stream()
                .map(JsonElement::getAsJsonObject)
                .filter(event -> event.get("name").getAsString().equals("allReduce"))
                .map(event -> event.get("pid").getAsInt()))
        .containsOnly(1, 2);
  }
}
