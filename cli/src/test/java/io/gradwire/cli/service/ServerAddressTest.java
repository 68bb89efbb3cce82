package io.gradwire.cli.service;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.Map;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import picocli.CommandLine;

class ServerAddressTest {
  @ParameterizedTest
  @CsvSource({
    "'', '', 127.0.0.1:29600",
    "--port 0, '', 127.0.0.1:0",
    "--bind :0, '', 127.0.0.1:0",
    "--bind head, other:7000, head:29600",
    "--bind head:7000, '', head:7000",
    "--bind ::1, '', [::1]:29600",
    "'', head:7000, head:7000",
    "--port 7001, head:7000, head:7001"
  })
  void comesFromTheFlagsAndThenFromTheEnvironment(String flags, String variable, String address) {
    ServerCommand command =
        CommandLine.populateCommand(
            new ServerCommand(), flags.isEmpty() ? new String[0] : flags.split(" "));

    assertThat(command.hostPort(Map.of("GRADWIRE_BIND", variable))).hasToString(address);
  }
}
