package io.gradwire.cli;

import static io.gradwire.cli.SoakProcesses.COORDINATOR;

import io.gradwire.internal.membership.StatusQuery;
import io.gradwire.internal.settings.Settings;
import io.gradwire.transport.internal.trust.Trust;
import io.gradwire.workloads.internal.soak.CheckpointWatch;
import io.gradwire.workloads.internal.soak.Episodes;
import io.gradwire.workloads.internal.soak.Fault;
import io.gradwire.workloads.internal.soak.Judge;
import io.gradwire.workloads.internal.soak.Pauses;
import io.gradwire.workloads.internal.soak.SoakPlan;
import io.gradwire.workloads.internal.soak.Testimony;
import java.io.PrintWriter;
import java.io.UncheckedIOException;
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
import java.util.function.BooleanSupplier;
import java.util.stream.IntStream;

/** Runs the soak test on one thread: injects faults into the processes, restarts or resumes them, and passes their reports to the {@link Judge}. It stops at the first finding, while the log still shows what led to it. */
final class Soak {
  private static final long LOOK_MS = 10;
  private static final int KEPT_LOG_LINES = 80;
  private static final Duration BETWEEN_LISTINGS = Duration.ofMillis(50);
  private static final Duration STATUS_TIMEOUT = Duration.ofSeconds(2);
  private static final Duration BETWEEN_STATUSES = Duration.ofMillis(200);

  /** The exit statuses after SIGKILL and SIGTERM. */
  private static final List<Integer> SIGNALLED = List.of(128 + 9, 128 + 15);

  private record Chore(long dueNs, Runnable action) {}

  private final SoakPlan plan;
  private final SoakProcesses processes;
  private final PrintWriter err;
  private final Judge judge;
  private final CheckpointWatch checkpoints;
  private final Pauses pauses = new Pauses();
  private final Map<Fault.Kind, Integer> struck = new EnumMap<>(Fault.Kind.class);
  private final Map<Integer, Process> running = new HashMap<>();

  /** By rank, the faults whose target has been signalled but has not exited yet. */
  private final Map<Integer, Fault> dying = new HashMap<>();

  private final Queue<Chore> chores = new PriorityQueue<>(Comparator.comparingLong(Chore::dueNs));
  private final Queue<String> log = new ArrayDeque<>();
  private final long startNs = System.nanoTime();
  private long listedNs = startNs;

  Soak(SoakPlan plan, SoakProcesses processes, PrintWriter err) {
    this.plan = plan;
    this.processes = processes;
    this.err = err;
    judge = new Judge(plan.patience());
    checkpoints = new CheckpointWatch(processes.checkpoints(), plan.workers());
  }

  SoakReport run() throws InterruptedException {
    IntStream.range(COORDINATOR, plan.workers()).forEach(this::start);
    awaitWholeGroup();
    Episodes episodes = new Episodes(plan.seed(), plan.workers(), plan.peerTimeout());
    long firstNs = System.nanoTime();
    while (System.nanoTime() - firstNs < plan.duration().toNanos() && !judge.hasFindings()) {
      play(episodes.next());
    }
    if (judge.hasFindings()) {
      err.println("gradwire: the processes' last log lines:");
      log.forEach(err::println);
    }
    return new SoakReport(
        plan,
        Duration.ofNanos(System.nanoTime() - firstNs),
        struck,
        judge.verdict(),
        checkpoints.completed(),
        pauses);
  }

  private void play(List<Fault> episode) throws InterruptedException {
    for (Fault fault : episode) {
      pass(fault.delay());
      // Measure the pause only for a single fault: then the coordinator is up, enough members
      // remain, and no other fault adds to the pause.
      if (episode.size() == 1 && fault.kind().costsAMember()) {
        pauses.watch(fault);
      }
      strike(fault);
    }
    awaitWholeGroup();
    if (!judge.hasFindings()) {
      pauses.finish();
    }
  }

  private void strike(Fault fault) {
    int rank = fault.kind() == Fault.Kind.COORDINATOR_KILLED ? COORDINATOR : fault.rank();
    Process victim = running.get(rank);
    if (victim == null || dying.containsKey(rank) || judge.hasFindings()) {
      return;
    }
    struck.merge(fault.kind(), 1, Integer::sum);
    err.println(note(System.nanoTime(), "round " + judge.rounds() + ": " + fault));
    if (fault.kind().freezes()) {
      after(fault.length(), processes.freeze(victim)::thaw);
      return;
    }
    dying.put(rank, fault);
    // Signal through the handle, because Process's own methods also close its streams.
    if (fault.kind() == Fault.Kind.TERMINATED) {
      victim.toHandle().destroy();
    } else {
      victim.toHandle().destroyForcibly();
    }
  }

  private void start(int rank) {
    running.put(rank, processes.start(rank));
    if (rank != COORDINATOR) {
      judge.started(rank, System.nanoTime());
    }
  }

  /** Waits until every worker has the group's state and is in contact with the coordinator. */
  private void awaitWholeGroup() throws InterruptedException {
    passUntil(() -> chores.isEmpty() && dying.isEmpty());
    long sinceNs = System.nanoTime();
    while (!judge.hasFindings()) {
      // Wait for a later round, because an evicted worker may still finish its current one.
      long fresh = judge.rounds() + 2;
      passUntil(
          () -> IntStream.range(0, plan.workers()).allMatch(rank -> judge.hasReached(rank, fresh)));
      if (judge.hasFindings() || coordinatorHearsAll()) {
        return;
      }
      if (System.nanoTime() - sinceNs >= plan.patience().toNanos()) {
        judge.hung("the coordinator has not regained contact with every member");
      }
      pass(BETWEEN_STATUSES);
    }
  }

  private boolean coordinatorHearsAll() throws InterruptedException {
    try {
      Trust trust = Settings.readService(System.getenv(), Map.of()).trust();
      return StatusQuery.ask(processes.coordinator(), trust, STATUS_TIMEOUT).rows().stream()
              .filter(row -> row.state().equals("member"))
              .count()
          == plan.workers();
    } catch (UncheckedIOException stillStarting) {
      return false;
    }
  }

  private void after(Duration delay, Runnable action) {
    chores.add(new Chore(System.nanoTime() + delay.toNanos(), action));
  }

  private void pass(Duration time) throws InterruptedException {
    long sinceNs = System.nanoTime();
    passUntil(() -> System.nanoTime() - sinceNs >= time.toNanos());
  }

  /** Processes events and scheduled tasks until the condition holds or the checker has a finding. */
  private void passUntil(BooleanSupplier condition) throws InterruptedException {
    while (!judge.hasFindings() && !condition.getAsBoolean()) {
      SoakProcesses.Event event = processes.poll(LOOK_MS);
      if (event instanceof SoakProcesses.Said said) {
        hear(said);
      } else if (event instanceof SoakProcesses.Logged logged) {
        note(logged.atNs(), name(logged.rank()) + ": " + logged.line());
      } else if (event instanceof SoakProcesses.Exited exited) {
        bury(exited);
      }
      while (!chores.isEmpty() && System.nanoTime() - chores.element().dueNs() >= 0) {
        chores.remove().action().run();
      }
      judge.tick(System.nanoTime());
      if (System.nanoTime() - listedNs >= BETWEEN_LISTINGS.toNanos()) {
        checkpoints.look().ifPresent(judge::lostCheckpoint);
        listedNs = System.nanoTime();
      }
    }
  }

  private void hear(SoakProcesses.Said said) {
    if (said.line().equals(SoakWorker.LEFT)) {
      judge.left(said.rank());
      return;
    }
    try {
      Testimony testimony = Testimony.parse(said.line());
      judge.heard(said.rank(), testimony, said.atNs());
      pauses.heard(said.rank(), testimony, said.atNs());
    } catch (IllegalArgumentException theJvmsOwn) {
      note(said.atNs(), name(said.rank()) + ": " + said.line());
    }
  }

  private void bury(SoakProcesses.Exited exited) {
    int rank = exited.rank();
    running.remove(rank);
    Fault fault = dying.remove(rank);
    if (fault == null || !SIGNALLED.contains(exited.status())) {
      judge.failed(name(rank) + " exited by itself, with status " + exited.status());
    } else {
      after(fault.length(), () -> start(rank));
    }
  }

  private static String name(int rank) {
    return rank == COORDINATOR ? "the coordinator" : "rank " + rank;
  }

  /** Keeps a line to print if the test fails, and returns it with its timestamp. */
  private String note(long atNs, String text) {
    String line = String.format(Locale.ROOT, "%8.2f s  %s", (double) (atNs - startNs) / 1e9, text);
    log.add(line);
    if (log.size() > KEPT_LOG_LINES) {
      log.remove();
    }
    return line;
  }
}
