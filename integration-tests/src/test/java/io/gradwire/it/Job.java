package io.gradwire.it;

import com.google.gson.JsonObject;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** A job of three {@link Counting} workers, with a minimum of two, that a test starts one by one. */
final class Job implements AutoCloseable {
  private final Path folder;
  private final Map<String, String> variables = new HashMap<>();
  private final List<Run> runs = new ArrayList<>();
  private final int port = Run.freePort();

  /** Unless {@code separateCoordinator} is set, the coordinator runs inside rank 0. */
  Job(Path folder, boolean separate, String peerTimeout) throws IOException {
    this(folder, separate, peerTimeout, Map.of());
  }

  Job(Path folder, boolean separate, String peerTimeout, Map<String, String> more)
      throws IOException {
    this.folder = folder;
    variables.putAll(more);
    variables.putAll(
        separate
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
  Run startCoordinator() throws Exception {
    Run run = own(Run.gradwire(variables, "coordinator --state", stateFile().toString()));
    run.awaitOutput(".* listens on " + address() + " .* " + stateFile());
    return run;
  }

  Run startWorker(int rank) throws Exception {
    Map<String, String> own = new HashMap<>(variables);
    own.put("RANK", "" + rank);
    return own(new Run(own, Run.java(Counting.class, folder.resolve("stop").toString())));
  }

  /** Starts all three workers, and returns once each has counted three members. */
  List<Run> startWorkers() throws Exception {
    List<Run> workers = List.of(startWorker(0), startWorker(1), startWorker(2));
    awaitCount(workers, "0, 1, 2");
    return workers;
  }

  static void awaitCount(List<Run> workers, String ranks) throws InterruptedException {
    for (Run worker : workers) {
      worker.awaitError("rank \\d counts \\[" + ranks + "]");
    }
  }

  JsonObject status() throws Exception {
    try (Run run = Run.gradwire(variables, "status --json --timeout 1m " + address())) {
      return run.json().get(0);
    }
  }

  /** Signals all workers to stop, and waits for the given ones to exit successfully. */
  void finish(List<Run> workers) throws Exception {
    Files.createFile(folder.resolve("stop"));
    for (Run worker : workers) {
      worker.output();
    }
  }

  private Run own(Run run) {
    runs.add(run);
    return run;
  }

  @Override
  public void close() {
    runs.forEach(Run::close);
  }
}
