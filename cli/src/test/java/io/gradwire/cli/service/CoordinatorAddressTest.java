package io.gradwire.cli.service;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.internal.settings.HostPort;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import picocli.CommandLine;

class CoordinatorAddressTest {
  @ParameterizedTest
  @CsvSource({
    "'', '', '', '', 29400",
    "'', '', 7000, '', 7000",
    "'', far.example:6000, 7000, '', 6000",
    "'', localhost:6000, 7000, localhost, 6000",
    "--port 0, localhost:6000, '', localhost, 0",
    "--bind ::1, localhost:6000, '', ::1, 6000",
    "127.0.0.1:5000, localhost:6000, 7000, 127.0.0.1, 5000",
    ":5000, localhost:6000, '', '', 5000"
  })
  void flagsComeBeforeTheWorkersAddressAndThatBeforeMasterPort(
      String flags, String coordinator, String masterPort, String host, int port) {
    CoordinatorCommand command =
        CommandLine.populateCommand(
            new CoordinatorCommand(), flags.isEmpty() ? new String[0] : flags.split(" "));

    assertThat(
            command.hostPort(
                Map.of("GRADWIRE_COORDINATOR", coordinator, "MASTER_PORT", masterPort)))
        .isEqualTo(new HostPort(host, port));
  }

  @Test
  void aJobsNameCannotMoveItsStateFileToAnotherFolder() {
    assertThat(CoordinatorStateFile.defaultPath("../a b", 7))
        .hasToString("gradwire-..%2Fa+b-7.view");
  }
}
