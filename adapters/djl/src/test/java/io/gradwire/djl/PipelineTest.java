package io.gradwire.djl;

import static org.assertj.core.api.Assertions.assertThat;

import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Blocks as stages on the real engine. One set of processes runs all of {@link PipelineWorker}. */
class PipelineTest {
  private static final int WORKERS = 4;

  @TempDir static Path folder;

  @BeforeAll
  static void runWorkers() throws Exception {
    int port;
    try (ServerSocket free = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      port = free.getLocalPort();
    }
    List<Process> workers = new ArrayList<>();
    try {
      for (int rank = 0; rank < WORKERS; rank++) {
        ProcessBuilder worker =
            new ProcessBuilder(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-XX:TieredStopAtLevel=1",
                "-XX:+UseSerialGC",
                "-cp",
                System.getProperty("java.class.path"),
                PipelineWorker.class.getName(),
                folder.toString());
        worker
            .environment()
            .putAll(
                Map.of(
                    "RANK",
                    "" + rank,
                    "WORLD_SIZE",
                    "" + WORKERS,
                    "MASTER_ADDR",
                    "127.0.0.1",
                    "MASTER_PORT",
                    "" + port,
                    "OPT_OUT_TRACKING",
                    "true",
                    "DJL_OFFLINE",
                    "true"));
        workers.add(
            worker
                .redirectErrorStream(true)
                .redirectOutput(ProcessBuilder.Redirect.appendTo(folder.resolve("log").toFile()))
                .start());
      }
      for (Process worker : workers) {
        assertThat(worker.waitFor(2, TimeUnit.MINUTES)).as("a worker ends").isTrue();
      }
    } finally {
      workers.forEach(Process::destroyForcibly);
    }
  }

  private static void assertPassed(String... scenarios) throws Exception {
    String log =
        Files.readString(folder.resolve("log")).replaceAll("(?m)^.* ai\\.djl\\.\\S+ - .*\\R", "");
    for (String scenario : scenarios) {
      for (int rank = 0; rank < WORKERS; rank++) {
        assertThat(folder.resolve(scenario + rank)).as("%s", log).exists();
      }
    }
  }

  @Test
  void oneTwoAndThreeStagesMatchTheUnsplitModel() throws Exception {
    assertPassed("one", "two", "three");
  }

  @Test
  void stagesTimesReplicasMatchItWithUnevenShards() throws Exception {
    assertPassed("replicas");
  }

  @Test
  void aqsgdLearnsFromFewerBytes() throws Exception {
    assertPassed("aqsgd");
  }

  @Test
  void aResumeIsExactUnderAdamWithStatisticsBuffersAndResiduals() throws Exception {
    assertPassed("resume");
  }

  @Test
  void severalArraysAtABoundaryAreRefused() throws Exception {
    assertPassed("refusal");
  }

  @Test
  void aProcessThatDiesIsAnErrorOnAllTheOthers() throws Exception {
    assertPassed("loss");
  }
}
