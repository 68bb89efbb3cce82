package io.gradwire.cli;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.net.InetAddress;
import java.net.ServerSocket;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class BadInputTest {
  private static void assertRefused(String command, int status, String message) {
    StringWriter out = new StringWriter();
    StringWriter err = new StringWriter();

    int actual =
        Main.run(
            command.isEmpty() ? new String[0] : command.split(" "),
            new PrintWriter(out, true),
            new PrintWriter(err, true));

    assertThat(err.toString())
        .startsWith("gradwire: ")
        .contains(message)
        .doesNotContain("\tat ", "Exception");
    assertThat(out.toString()).isEmpty();
    assertThat(actual).isEqualTo(status);
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "'' | Missing required subcommand",
        "trian | Did you mean: gradwire train",
        "train --workers 2 --compression dcg | did you mean dgc?",
        "train --workers 2 --compression dgc:density=2 | density is 2",
        "train --workers 0 | --workers is 0",
        "train --workers two | 'two' is not an int",
        "train --workers 2 --link 100,50 | bits a second",
        "train --workers 3 --link 1mbit --link 2mbit | given 2 times for 3 workers",
        "train --workers 2 --data no-such-folder | no-such-folder does not exist",
        "train --workers 2 --data src | has no train-images-idx3-ubyte",
        "train --workers 2 --steps 0 | --steps is 0",
        "train --workers 2 --batch -1 | --batch is -1",
        "train --workers 2 --batch 100000 | lower the batch size",
        "train --workers 2 --lr NaN | --lr is NaN",
        "train --workers 2 --port 70000 | --port is 70000",
        "train --model cnn | the only model is mlp",
        "bench allreduce -b 8M -e 4K | they must rise",
        "bench allreduce -b 4KB | powers of 1,024",
        "bench allreduce -f 1 | -f is 1",
        "bench allreduce -n 0 | -n is 0",
        "launch -- true | --workers N",
        "launch --workers 2 | COMMAND"
      })
  void getsAClearErrorAndNoStackTrace(String command, String message) {
    assertRefused(command, 2, message);
  }

  @Test
  void aTakenPortIsNamedBeforeAnyWorkerStarts() throws IOException {
    try (ServerSocket holder = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      assertRefused(
          "train --workers 2 --port " + holder.getLocalPort(),
          1,
          "cannot listen on port " + holder.getLocalPort());
    }
  }

  @Test
  void aProgramThatDoesNotExistIsNamed() {
    assertRefused("launch --workers 2 -- no-such-program", 1, "no-such-program");
  }
}
