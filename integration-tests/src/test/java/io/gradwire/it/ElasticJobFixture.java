package io.gradwire.it;

import com.google.gson.JsonObject;
import io.gradwire.cli.process.LocalPorts;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * A job of three {@link MemberCountingProgram} workers, with a minimum of two, that a test starts
 * one by one.
 */
final class ElasticJobFixture implements AutoCloseable {
  private final Path folder;
  private final Map<String, String> variables = new HashMap<>();
  private final List<TestProcess> runs = new ArrayList<>();
  private final int port = LocalPorts.findFree();

  /** Unless {@code separateCoordinator} is set, the coordinator runs inside rank 0. */
  ElasticJobFixture(Path folder, boolean separateCoordinator, String peerTimeout)
      throws IOException {
    this(folder, separateCoordinator, peerTimeout, Map.of());
  }

  ElasticJobFixture(
      Path folder, boolean separateCoordinator, String peerTimeout, Map<String, String> more)
      throws IOException {
    this.folder = folder;
    variables.putAll(more);
    variables.putAll(
        separateCoordinator
            ? Map.of("GRADWIRE_COORDINATOR", address())
            : Map.of("MASTER_ADDR", "127.0.0.1", "MASTER_PORT", "" + port));
    variables.put("WORLD_SIZE", "3");
    variables.put("GRADWIRE_MIN_MEMBERS", "2");
    variables.put("GRADWIRE_JOB", "counting");
    variables.put("GRADWIRE_PEER_TIMEOUT", peerTimeout);
  }

  String address() {
    return "127.0.0.1:" + port;
  }

  Path stateFile() {
    return folder.resolve("view");
  }

  /** Starts the coordinator, and returns once it is listening. */
  TestProcess startCoordinator() throws Exception {
    TestProcess run =
        track(TestProcess.gradwire(variables, "coordinator --state", stateFile().toString()));
    run.awaitOutput(".* listens on " + address() + " .* " + stateFile());
    return run;
  }

  TestProcess startWorker(int rank) throws Exception {
    Map<String, String> own = new HashMap<>(variables);
    own.put("RANK", "" + rank);
    return track(
        new TestProcess(
            own,
            TestProcess.javaCommand(
                MemberCountingProgram.class, folder.resolve("stop").toString())));
  }

  /** Starts all three workers, and returns once each has counted three members. */
  List<TestProcess> startWorkers() throws Exception {
    List<TestProcess> workers = List.of(startWorker(0), startWorker(1), startWorker(2));
    awaitCount(workers, "0, 1, 2");
    return workers;
  }

  static void awaitCount(List<TestProcess> workers, String ranks) throws InterruptedException {
    for (TestProcess worker : workers) {
      worker.awaitError("rank \\d counts \\[" + ranks + "]");
    }
  }

  JsonObject status() throws Exception {
    try (TestProcess run =
        TestProcess.gradwire(variables, "status --json --timeout 1m " + address())) {
      return run.json().get(0);
    }
  }

  /** Signals all workers to stop, and waits for the given ones to exit successfully. */
  void finish(List<TestProcess> workers) throws Exception {
    Files.createFile(folder.resolve("stop"));
    for (TestProcess worker : workers) {
      worker.output();
    }
  }

  private TestProcess track(TestProcess run) {
    runs.add(run);
    return run;
  }

  @Override
  public void close() {
    runs.forEach(TestProcess::close);
  }
}
