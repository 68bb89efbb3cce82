package io.gradwire.internal.settings;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class WorkerSettingsTest {
  private static WorkerSettings read(String name, String value) {
    Map<String, String> environment =
        new HashMap<>(
            Map.of("RANK", "1", "WORLD_SIZE", "2", "MASTER_ADDR", "node0", "MASTER_PORT", "29500"));
    environment.put(name, value);
    return WorkerSettings.read(environment, Map.of());
  }

  @Test
  void aSecretIsNeverPrintedAndExcludesAKeyFile() {
    String secret = "hunter2".repeat(5);
    Map<String, String> both = Map.of("GRADWIRE_SECRET", secret, "GRADWIRE_KEY_FILE", "k");

    assertThat(read("GRADWIRE_SECRET", secret).toString()).doesNotContain("hunter2");
    assertThatThrownBy(() -> WorkerSettings.read(both, Map.of()))
        .hasMessageContaining("both GRADWIRE_SECRET and GRADWIRE_KEY_FILE")
        .hasMessageNotContaining("hunter2");
    assertThat(
            WorkerSettings.read(both, Map.of(SettingKey.SECRET, secret + "\r\n"))
                .transport()
                .trust()
                .key())
        .isEqualTo(read("GRADWIRE_SECRET", secret).transport().trust().key());
  }

  @ParameterizedTest
  @CsvSource({
    "GRADWIRE_SECRET, short, 32 characters",
    "GRADWIRE_KEY_FILE, k, GRADWIRE_ALLOW_FILE is not",
    "GRADWIRE_ALLOW_FILE, a, has no key",
    "GRADWIRE_INSECURE, maybe, true or false",
    "GRADWIRE_RELAYS, host, host:port",
    "GRADWIRE_CONNECTIONS, 33, from 1 to 32",
    "GRADWIRE_CONNECTIONS, 0, from 1 to 32",
    "GRADWIRE_SHARES, fair, auto or equal"
  })
  void aBadConnectionSettingIsNamed(String name, String value, String remedy) {
    assertThatThrownBy(() -> read(name, value)).hasMessageContainingAll(name, remedy);
  }

  @Test
  void strayCharactersAroundAValueIsIgnored() {
    String secret = "hunter2".repeat(5);

    assertThat(
            read("GRADWIRE_SECRET", "\uFEFF " + secret + "\u00A0\t\r\n\r\n")
                .transport()
                .trust()
                .key())
        .isEqualTo(read("GRADWIRE_SECRET", secret).transport().trust().key());
    assertThat(read("WORLD_SIZE", " 3 \r").size()).isEqualTo(3);
    assertThat(read("GRADWIRE_KERNELS", "scalar\r").kernels().backend()).isEqualTo("scalar");
  }

  @Test
  void metricsAreOnLoopbackAndEachLocalRankHasItsOwnPort() {
    Map<String, String> third = Map.of("GRADWIRE_METRICS_PORT", "9400", "LOCAL_RANK", "2");

    assertThat(WorkerSettings.read(third, Map.of()).telemetry().metrics())
        .hasToString("127.0.0.1:9402");
    assertThat(
            WorkerSettings.read(third, Map.of(SettingKey.METRICS_BIND, "::")).telemetry().metrics())
        .hasToString("[::]:9402");
    assertThat(read("GRADWIRE_METRICS_BIND", "0.0.0.0").telemetry().metrics()).isNull();
  }

  @Test
  void withNoSettingsTheWorkerRunsAlone() {
    WorkerSettings settings = WorkerSettings.read(Map.of(), Map.of());
    assertThat(List.of(settings.rank(), settings.size())).containsExactly(0, 1);
  }

  @Test
  void aStandaloneCoordinatorNeedsOnlyTheWorldSizeAndAProgramsMasterOverridesIt() {
    Map<String, String> environment = Map.of("GRADWIRE_COORDINATOR", "[::1]:7", "WORLD_SIZE", "3");
    WorkerSettings separate = WorkerSettings.read(environment, Map.of());
    WorkerSettings own =
        WorkerSettings.read(
            environment,
            Map.of(
                SettingKey.RANK,
                "1",
                SettingKey.MASTER_ADDR,
                "node0",
                SettingKey.MASTER_PORT,
                "8"));

    assertThat(
            List.of(
                separate.rank(),
                separate.minMembers(),
                separate.embeddedCoordinator(),
                separate.coordinator()))
        .containsExactly(WorkerSettings.ANY_RANK, 3, false, new HostPort("::1", 7));
    assertThat(List.of(own.embeddedCoordinator(), own.coordinator()))
        .containsExactly(true, new HostPort("node0", 8));
  }

  @Test
  void theBuilderWinsOverTheEnvironment() {
    WorkerSettings settings =
        WorkerSettings.read(
            Map.of("GRADWIRE_JOB", "old", "GRADWIRE_CALL_TIMEOUT", " 1.5m\r"),
            Map.of(SettingKey.JOB, "new"));
    assertThat(settings.transport().job()).isEqualTo("new");
    assertThat(settings.callTimeout()).isEqualTo(settings.joinTimeout()).hasSeconds(90);
  }

  @ParameterizedTest
  @CsvSource({
    "host, host, 0",
    "host:7, host, 7",
    ":7, '', 7",
    "::1, ::1, 0",
    "[fe80::1%eth0]:7, fe80::1%eth0, 7"
  })
  void addressesMayLeaveOutTheHostOrThePort(String text, String host, int port) {
    assertThat(read("GRADWIRE_BIND", text).bind()).isEqualTo(new HostPort(host, port));
  }

  @ParameterizedTest
  @CsvSource({
    "MASTER_PORT, '', MASTER_PORT is not set",
    "RANK, 2, from 0 to 1",
    "RANK, one, RANK is \"one\"",
    "WORLD_SIZE, 0, from 1 to 512",
    "MASTER_PORT, 70000, from 1 to 65535",
    "MASTER_ADDR, node0:29500, the port in MASTER_PORT",
    "MASTER_ADDR, http://node0, write a host",
    "GRADWIRE_PEER_TIMEOUT, 10, with its unit",
    "GRADWIRE_CALL_TIMEOUT, 0s, from 1ms",
    "GRADWIRE_ADVERTISE, host:99999, write a host",
    "GRADWIRE_LINK, fast, bits a second",
    "GRADWIRE_MIN_MEMBERS, 3, from 1 to 2",
    "GRADWIRE_COORDINATOR, node0, write host:port"
  })
  void aBadValueNamesTheRemedy(String name, String value, String message) {
    assertThatThrownBy(() -> read(name, value))
        .isInstanceOf(IllegalArgumentException.class)
        .hasMessageContaining(message);
  }
}
