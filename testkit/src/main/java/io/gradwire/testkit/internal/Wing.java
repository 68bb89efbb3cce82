package io.gradwire.testkit.internal;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.Charter;
import io.gradwire.internal.membership.Journal;
import io.gradwire.internal.membership.Roster;
import io.gradwire.internal.membership.Terms;
import io.gradwire.testkit.internal.Scenario.Fault;
import io.gradwire.testkit.internal.world.Fabric;
import io.gradwire.testkit.internal.world.Host;
import io.gradwire.testkit.internal.world.Timeline;
import io.gradwire.testkit.internal.world.Violation;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** A sub-group of a simulated job's first ranks, which trains its own model alongside the world. It shares the job's processes, faults and coordinator, and has its own {@link Judge}. */
final class Wing implements Trainee.Supervisor {
  /** Keeps the sub-group's ports apart from the world's. */
  private static final int FIRST_PORT = 100;

  /** How long a worker that is leaving the world waits for its call in the sub-group to finish. */
  private static final long PATIENCE_NS = 3 * Scenario.PEER_TIMEOUT_NS;

  /** What the sub-group needs to know about the enclosing job. */
  interface Job {
    /** Whether none of the faults so far can justify evicting a member. */
    boolean harmless();

    /** Whether none of the faults so far can justify losing a residual. */
    boolean gentle();

    /** Whether the world has finished, or is allowed to stop early. */
    boolean mayBeOver();

    boolean hasSuffered(Fault fault);
  }

  private final Job job;
  private final Timeline timeline;
  private final Scenario scenario;
  private final Charter charter;
  private final Judge judge;
  private final Map<Host, Trainee> workers = new LinkedHashMap<>();
  private final Set<Host> leaving = new HashSet<>();
  private @Nullable Roster newest;
  private boolean lossless = true;
  private boolean complete;

  /** Whether the sub-group is allowed to stop before its last round. */
  private boolean excused;

  /** Whether the coordinator has ended the sub-group. A second one would start from scratch, which this simulation does not test. */
  private boolean ended;

  private Wing(Job job, Fabric fabric, Scenario whole, int size) {
    this.job = job;
    timeline = fabric.timeline;
    Charter world = whole.charter();
    Terms terms = world.terms().subgroup("wing", IntStream.range(0, size).boxed().toList());
    charter = world.with(terms);
    scenario = whole.within(terms);
    judge = new Judge(scenario);
    timeline.note(terms.heading() + "at least " + terms.minMembers());
  }

  /** Returns a sub-group for one in eight of the jobs with faults, and null for the others. */
  static @Nullable Wing draw(Job job, Fabric fabric, Scenario whole) {
    return whole.faults().isEmpty() || fabric.random.nextInt(8) > 0
        ? null
        : new Wing(job, fabric, whole, 2 + fabric.random.nextInt(whole.size() - 1));
  }

  /** Returns a program that runs a worker in the world and, once that is admitted, a second one in the sub-group. */
  Host.Program beside(Trainee world, int port) {
    Host host = world.host;
    return new Host.Program() {
      @Override
      public void react() {
        world.react();
        if (world.hasArrived()
            && host.machine < scenario.size()
            && !(complete || ended || leaving.contains(host))) {
          workers.computeIfAbsent(
              host,
              key -> new Trainee(host, FIRST_PORT + port, scenario, charter, judge, Wing.this));
        }
        Trainee worker = workers.get(host);
        if (worker != null) {
          worker.react();
        }
      }

      @Override
      public void tick() {
        react();
      }

      @Override
      public void died() {
        world.died();
      }
    };
  }

  /** Asks a process that is about to leave the world to leave the sub-group first, and returns whether it has done so. */
  boolean release(Host host, @Nullable Fault how) {
    Trainee worker = workers.get(host);
    if (leaving.add(host) && worker != null) {
      if (how != null) {
        worker.quit(how);
      }
      host.later(PATIENCE_NS, () -> cutShort(worker));
    }
    return worker == null || worker.isStopped();
  }

  private void cutShort(Trainee worker) {
    if (!worker.isStopped()) {
      excused = true;
      timeline.note("rank " + worker.host.machine + " stops waiting for its sub-group");
      worker.died();
    }
  }

  /** Stops the sub-group worker of a process whose world worker has stopped. */
  void abandon(Host host) {
    leaving.add(host);
    Trainee worker = workers.get(host);
    if (worker != null && !worker.isStopped()) {
      worker.died();
    }
  }

  private List<Trainee> veterans() {
    return workers.values().stream().filter(Trainee::isVeteran).toList();
  }

  /** Checks the views that the coordinator has just stored. */
  void written(Journal.Entry entry) {
    Roster before = newest;
    Roster roster = entry.groups().stream().map(Journal.Entry::roster).findFirst().orElse(null);
    if (ended || Objects.equals(roster, before) || (roster == null && entry.partial())) {
      return;
    }
    if (roster == null || (before != null && roster.view() <= before.view())) {
      Violation.unless(
          complete
              || !scenario.isElastic()
              || job.mayBeOver()
              || job.hasSuffered(Fault.COORDINATOR_AMNESIA)
              || veterans().stream()
                  .noneMatch(
                      worker ->
                          !worker.isFinishing()
                              && requireNonNull(before).ranks().contains(worker.host.machine)),
          () -> "the coordinator ended a sub-group that had a living member");
      timeline.note("the sub-group has ended");
      ended = true;
      excused = true;
      timeline.after(0, () -> List.copyOf(workers.keySet()).forEach(this::dismiss));
      return;
    }
    newest = roster;
    timeline.note("the sub-group's view " + roster.view() + " is " + roster.ranks());
    List<Trainee> kept =
        veterans().stream().filter(worker -> roster.ranks().contains(worker.host.machine)).toList();
    Violation.unless(
        !job.harmless() || complete || excused || kept.size() == veterans().size(),
        () -> "a member was evicted from the sub-group, though it could have been redialled");
    excused |= before != null && kept.isEmpty();
  }

  private void dismiss(Host host) {
    Trainee worker = requireNonNull(workers.get(host));
    if (!worker.isStopped() && !worker.isFinishing()) {
      worker.died();
    }
  }

  @Override
  public void residualsLost() {
    lossless = false;
  }

  @Override
  public void stopped(Trainee worker, boolean inOrder, @Nullable String error) {
    if (error != null) {
      timeline.note("rank " + worker.host.machine + " fails in the sub-group: " + error);
      boolean late =
          (complete || job.hasSuffered(Fault.COORDINATOR_AMNESIA))
              && error.matches(".*(cannot join|did not form).*");
      Violation.unless(
          late || excused || job.mayBeOver(),
          () -> "a worker failed in the sub-group for no good reason: " + error);
    }
    complete |= inOrder;
    excused |= !complete && newest != null && veterans().isEmpty();
  }

  /** Checks at the job's end that no gradient of the sub-group was lost. */
  void audit() {
    if (complete) {
      timeline.note("the sub-group reached its end in view " + requireNonNull(newest).view());
      judge.audit(lossless && job.gentle());
    }
  }
}
