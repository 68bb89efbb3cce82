package io.gradwire.it;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.cli.process.LocalPorts;
import java.net.InetAddress;
import java.net.Socket;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests real processes that are killed, frozen or sent stray connections. */
@Tag("slow")
class FaultsIT {
  private static final String FOR_EVER = Long.toString(Long.MAX_VALUE);
  @TempDir Path folder;

  private TestProcess trainForEver() throws Exception {
    TinyImageDataset.write(folder);
    return TestProcess.train(Map.of(), folder, "--workers 2 --steps 1000000");
  }

  private static String[] reducerLoop(String rounds) throws Exception {
    return TestProcess.javaCommand(ReducerLoopProgram.class, rounds).toArray(String[]::new);
  }

  private static TestProcess rank(int rank, int port, String peerTimeout) throws Exception {
    return new TestProcess(
        Map.of(
            "RANK",
            "" + rank,
            "WORLD_SIZE",
            "3",
            "MASTER_ADDR",
            "127.0.0.1",
            "MASTER_PORT",
            "" + port,
            "GRADWIRE_PEER_TIMEOUT",
            peerTimeout),
        List.of(reducerLoop(FOR_EVER)));
  }

  @Test
  void aUsersProgramRunsUnderLaunchAndWarnsOnceOfTheMissingFlag() throws Exception {
    try (TestProcess run =
        TestProcess.gradwire("launch --workers 3 --link 100mbit,10ms --", reducerLoop("5"))) {
      assertThat(run.output()).containsExactly("mean 1.0", "mean 1.0", "mean 1.0");
      assertThat(
              run.errors()
                  .lines()
                  .filter(line -> line.contains("--add-modules jdk.incubator.vector")))
          .hasSize(3);
    }
  }

  /** The peer timeout is an hour, so the test passes only if the kill is detected without it. */
  @ParameterizedTest
  @CsvSource({
    "KILL, 1, 1h, lost its connection",
    "KILL, 0, 1h, lost its connection",
    "STOP, 1, 4s, sent nothing for 4s"
  })
  void survivorsNameALostPeer(String signal, int victim, String peerTimeout, String reason)
      throws Exception {
    int port = LocalPorts.findFree();
    try (TestProcess third = rank(2, port, peerTimeout);
        TestProcess second = rank(1, port, peerTimeout);
        TestProcess first = rank(0, port, peerTimeout)) {
      List<TestProcess> runs = new ArrayList<>(List.of(first, second, third));
      for (TestProcess run : runs) {
        run.awaitError("running");
      }
      try (Socket unauthenticatedPeer = new Socket(InetAddress.getLoopbackAddress(), port)) {
        unauthenticatedPeer.getOutputStream().write("GET / HTTP/1.1\r\n\r\n".getBytes(UTF_8));
        first.awaitError(".*Dropped a connection .* does not speak gradwire's protocol.*");
      }

      TestProcess.signal(runs.remove(victim).handle(), signal);

      for (TestProcess survivor : runs) {
        assertThat(survivor.awaitStatus()).isEqualTo(1);
        assertThat(survivor.errors())
            .containsPattern("GroupLostException: .*rank " + victim + " \\S+ " + reason)
            .doesNotContain("\tat ");
      }
    }
  }

  @Test
  void whenAWorkerDiesTrainStopsAndLeavesNoProcess() throws Exception {
    try (TestProcess run = trainForEver()) {
      run.awaitError(TestProcess.TRAINING_LINE);
      run.handle().children().findAny().orElseThrow().destroyForcibly();

      assertThat(run.awaitStatus()).isNotZero();
      assertThat(run.errors())
          .contains("lost its connection", "so the job has stopped")
          .doesNotContain("\tat ");
      run.assertNoProcessIsLeft();
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"TERM", "KILL"})
  void whenTrainIsStoppedItLeavesNoProcess(String signal) throws Exception {
    try (TestProcess run = trainForEver()) {
      run.awaitError(TestProcess.TRAINING_LINE);
      TestProcess.signal(run.handle(), signal);

      assertThat(run.awaitStatus()).isNotZero();
      run.assertNoProcessIsLeft();
    }
  }

  @Test
  void launchKillsGrandchildrenThatIgnoreSigtermAndReturnsTheFailedStatus() throws Exception {
    String script =
        "if [ $RANK = 0 ]; then trap '' TERM; sleep 1000 & echo ready >&2; wait; else trap 'exit 7'"
            + " USR1; echo $$ >&2; read -r; fi";
    try (TestProcess run = TestProcess.gradwire("launch --workers 2 -- bash -c", script)) {
      run.awaitError("ready|\\d+");
      run.awaitError("ready|\\d+");
      long pid =
          run.errors()
              .lines()
              .filter(line -> line.matches("\\d+"))
              .mapToLong(Long::parseLong)
              .findFirst()
              .orElseThrow();
      TestProcess.signal(ProcessHandle.of(pid).orElseThrow(), "USR1");

      assertThat(run.awaitStatus()).isEqualTo(7);
      run.assertNoProcessIsLeft();
    }
  }
}
