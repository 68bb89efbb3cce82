package io.gradwire.experiments.soak;

import static io.gradwire.experiments.soak.SoakProcesses.COORDINATOR;

import io.gradwire.experiments.invariants.CheckpointLossDetector;
import io.gradwire.experiments.invariants.ObservedRoundResult;
import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.membership.StatusQuery;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.training.internal.checkpoint.CheckpointFileName;
import io.gradwire.training.internal.checkpoint.CheckpointFolder;
import io.gradwire.transport.internal.trust.TrustConfig;
import java.io.PrintWriter;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Comparator;
import java.util.EnumMap;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.PriorityQueue;
import java.util.Queue;
import java.util.Set;
import java.util.function.BooleanSupplier;
import java.util.stream.IntStream;

/**
 * Runs the soak test on one thread: injects faults into the processes, restarts or resumes them,
 * and passes their reports to the {@link SoakChecker}. It stops at the first finding, while the log
 * still shows what led to it.
 */
final class SoakRunner {
  private static final long POLL_MS = 10;
  private static final int KEPT_LOG_LINES = 80;
  private static final Duration CHECKPOINT_POLL_INTERVAL = Duration.ofMillis(50);
  private static final Duration STATUS_TIMEOUT = Duration.ofSeconds(2);
  private static final Duration STATUS_POLL_INTERVAL = Duration.ofMillis(200);

  /** The exit statuses after SIGKILL and SIGTERM. */
  private static final List<Integer> SIGNAL_STATUSES = List.of(128 + 9, 128 + 15);

  private record ScheduledTask(long dueNs, Runnable action) {}

  private final SoakPlan plan;
  private final SoakProcesses processes;
  private final PrintWriter err;
  private final SoakChecker checker;
  private final CheckpointLossDetector checkpoints = new CheckpointLossDetector();
  private final FaultPauseRecorder pauses = new FaultPauseRecorder();
  private final Map<SoakFault.Kind, Integer> faultCounts = new EnumMap<>(SoakFault.Kind.class);
  private final Map<Integer, Process> running = new HashMap<>();

  /** By rank, the faults whose target has been signalled but has not exited yet. */
  private final Map<Integer, SoakFault> awaitingExit = new HashMap<>();

  private final Queue<ScheduledTask> scheduledTasks =
      new PriorityQueue<>(Comparator.comparingLong(ScheduledTask::dueNs));
  private final Queue<String> log = new ArrayDeque<>();
  private final long startNs = System.nanoTime();
  private long lastCheckpointPollNs = startNs;

  /** The rank that was the coordinator when the episode began. */
  private int coordinatorRank = COORDINATOR;

  SoakRunner(SoakPlan plan, SoakProcesses processes, PrintWriter err) {
    this.plan = plan;
    this.processes = processes;
    this.err = err;
    checker = new SoakChecker(plan.hangTimeout());
  }

  SoakReport run() throws InterruptedException {
    IntStream.range(plan.separateCoordinator() ? COORDINATOR : 0, plan.workers())
        .forEach(this::start);
    awaitWholeGroup();
    SoakFaultGenerator faultGenerator =
        new SoakFaultGenerator(plan.seed(), plan.workers(), plan.peerTimeout(), plan.maxFaults());
    long firstNs = System.nanoTime();
    while (System.nanoTime() - firstNs < plan.duration().toNanos() && !checker.hasFindings()) {
      runEpisode(faultGenerator.nextEpisode());
    }
    if (checker.hasFindings()) {
      err.println("gradwire: the processes' last log lines:");
      log.forEach(err::println);
    }
    return new SoakReport(
        plan,
        Duration.ofNanos(System.nanoTime() - firstNs),
        faultCounts,
        checker.result(),
        checkpoints.completedCount(),
        pauses);
  }

  private void runEpisode(List<SoakFault> episode) throws InterruptedException {
    for (SoakFault drawn : episode) {
      // An elected coordinator dies with its worker.
      SoakFault fault =
          drawn.kind() == SoakFault.Kind.COORDINATOR_KILLED && coordinatorRank != COORDINATOR
              ? new SoakFault(
                  SoakFault.Kind.KILLED, coordinatorRank, drawn.delay(), drawn.duration())
              : drawn;
      runFor(fault.delay());
      // Measure the pause only for a single fault: then the coordinator is up, enough members
      // remain, and no other fault adds to the pause.
      if (episode.size() == 1 && fault.kind().removesMember()) {
        pauses.startMeasuring(fault);
      }
      inject(fault);
    }
    awaitWholeGroup();
    if (!checker.hasFindings()) {
      pauses.finish();
    }
  }

  private void inject(SoakFault fault) {
    int rank = fault.kind() == SoakFault.Kind.COORDINATOR_KILLED ? COORDINATOR : fault.rank();
    Process target = running.get(rank);
    if (target == null || awaitingExit.containsKey(rank) || checker.hasFindings()) {
      return;
    }
    boolean killsCoordinator = fault.kind() == SoakFault.Kind.KILLED && rank == coordinatorRank;
    faultCounts.merge(
        killsCoordinator ? SoakFault.Kind.COORDINATOR_KILLED : fault.kind(), 1, Integer::sum);
    err.println(addToLog(System.nanoTime(), "round " + checker.rounds() + ": " + fault));
    if (fault.kind().freezes()) {
      schedule(fault.duration(), processes.suspend(target));
      return;
    }
    awaitingExit.put(rank, fault);
    // Signal through the handle, because Process's own methods also close its streams.
    if (fault.kind() == SoakFault.Kind.TERMINATED) {
      target.toHandle().destroy();
    } else {
      target.toHandle().destroyForcibly();
    }
  }

  private void start(int rank) {
    running.put(rank, processes.start(rank));
    if (rank != COORDINATOR) {
      checker.onStart(rank, System.nanoTime());
    }
  }

  /** Waits until every worker has the group's state and is in contact with the coordinator. */
  private void awaitWholeGroup() throws InterruptedException {
    runUntil(() -> scheduledTasks.isEmpty() && awaitingExit.isEmpty());
    long sinceNs = System.nanoTime();
    while (!checker.hasFindings()) {
      // Wait for a later round, because an evicted worker may still finish its current one.
      long targetRound = checker.rounds() + 2;
      runUntil(
          () ->
              IntStream.range(0, plan.workers())
                  .allMatch(rank -> checker.hasReached(rank, targetRound)));
      if (checker.hasFindings() || coordinatorSeesAllMembers()) {
        return;
      }
      if (System.nanoTime() - sinceNs >= plan.hangTimeout().toNanos()) {
        checker.recordHang("the coordinator has not regained contact with every member");
      }
      runFor(STATUS_POLL_INTERVAL);
    }
  }

  private boolean coordinatorSeesAllMembers() throws InterruptedException {
    try {
      TrustConfig trust = WorkerSettings.readForService(System.getenv(), Map.of()).trust();
      CoordinatorMessage.Status status =
          StatusQuery.fetch(processes.coordinator(), trust, STATUS_TIMEOUT);
      coordinatorRank = status.voters().isEmpty() ? COORDINATOR : status.voters().get(0);
      return status.voters().size() == plan.voters()
          && status.workerStatus().stream()
                  .filter(
                      workerStatus -> workerStatus.state() == CoordinatorMessage.WorkerState.MEMBER)
                  .count()
              == plan.workers();
    } catch (UncheckedIOException stillStarting) {
      return false;
    }
  }

  private void schedule(Duration delay, Runnable action) {
    scheduledTasks.add(new ScheduledTask(System.nanoTime() + delay.toNanos(), action));
  }

  private void runFor(Duration time) throws InterruptedException {
    long sinceNs = System.nanoTime();
    runUntil(() -> System.nanoTime() - sinceNs >= time.toNanos());
  }

  /**
   * Processes events and scheduled tasks until the condition holds or the checker has a finding.
   */
  private void runUntil(BooleanSupplier condition) throws InterruptedException {
    while (!checker.hasFindings() && !condition.getAsBoolean()) {
      SoakProcesses.Event event = processes.poll(POLL_MS);
      if (event instanceof SoakProcesses.OutputLine output) {
        onOutputLine(output);

      } else if (event instanceof SoakProcesses.Exited exited) {
        onExit(exited);
      }
      while (!scheduledTasks.isEmpty()
          && System.nanoTime() - scheduledTasks.element().dueNs() >= 0) {
        scheduledTasks.remove().action().run();
      }
      checker.checkForHangs(System.nanoTime());
      if (System.nanoTime() - lastCheckpointPollNs >= CHECKPOINT_POLL_INTERVAL.toNanos()) {
        checkCheckpoints();
        lastCheckpointPollNs = System.nanoTime();
      }
    }
  }

  private void checkCheckpoints() {
    Map<Integer, Set<CheckpointFileName>> listings = listCheckpoints();
    // A listing is not atomic, so trust it only if a second one is equal.
    if (listings.equals(listCheckpoints())) {
      checkpoints.findLoss(listings).ifPresent(checker::addFinding);
      checkpoints.inferComplete(listings);
    }
  }

  private Map<Integer, Set<CheckpointFileName>> listCheckpoints() {
    Map<Integer, Set<CheckpointFileName>> listings = new HashMap<>();
    for (int rank = 0; rank < plan.workers(); rank++) {
      Path folder = SoakCheckpointSaver.folderOf(processes.checkpoints(), rank);
      listings.put(rank, Set.copyOf(new CheckpointFolder(folder).list()));
    }
    return listings;
  }

  private void onOutputLine(SoakProcesses.OutputLine output) {
    ObservedRoundResult report = SoakWorker.parseReport(output.line());
    if (report != null) {
      checker.onReport(output.rank(), report, output.atNs());
      pauses.onReport(output.rank(), report, output.atNs());
    } else if (output.line().equals(SoakWorker.LEFT_LINE)) {
      checker.onLeave(output.rank());
    } else {
      addToLog(output.atNs(), name(output.rank()) + ": " + output.line());
    }
  }

  private void onExit(SoakProcesses.Exited exited) {
    int rank = exited.rank();
    running.remove(rank);
    SoakFault fault = awaitingExit.remove(rank);
    if (fault == null || !SIGNAL_STATUSES.contains(exited.status())) {
      checker.recordFailure(name(rank) + " exited by itself, with status " + exited.status());
    } else {
      schedule(fault.duration(), () -> start(rank));
    }
  }

  private static String name(int rank) {
    return rank == COORDINATOR ? "the coordinator" : "rank " + rank;
  }

  /** Keeps a line to print if the test fails, and returns it with its timestamp. */
  private String addToLog(long atNs, String text) {
    String line = String.format(Locale.ROOT, "%8.2f s  %s", (double) (atNs - startNs) / 1e9, text);
    log.add(line);
    if (log.size() > KEPT_LOG_LINES) {
      log.remove();
    }
    return line;
  }
}
