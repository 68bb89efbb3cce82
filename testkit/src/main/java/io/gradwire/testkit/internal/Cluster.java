package io.gradwire.testkit.internal;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.Applicant;
import io.gradwire.internal.membership.Coordinator;
import io.gradwire.internal.membership.CoordinatorPort;
import io.gradwire.internal.membership.Journal;
import io.gradwire.internal.membership.Roster;
import io.gradwire.internal.protocol.Participant;
import io.gradwire.testkit.internal.Scenario.Fault;
import io.gradwire.testkit.internal.world.Fabric;
import io.gradwire.testkit.internal.world.Host;
import io.gradwire.testkit.internal.world.Timeline;
import io.gradwire.testkit.internal.world.Violation;
import java.util.ArrayList;
import java.util.EnumSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** One simulated job. It starts the coordinator and the workers, restarts those that die, stands in for the coordinator's view file, and checks that the job ends as the library promises. */
final class Cluster implements Trainee.Supervisor, Journal, Wing.Job {
  /** The time after which a job counts as hung. It is far beyond every deadline but the call timeout, on which no correct wait may depend. */
  private static final long HANG_NS = 20 * Scenario.JOIN_TIMEOUT_NS;

  private static final int MAX_STARTS = 20;

  private final Fabric fabric;
  private final Timeline timeline;
  private final Scenario scenario;
  private final Judge judge;
  private final Saboteur saboteur;
  private final @Nullable Wing wing;
  private final List<Trainee> workers = new ArrayList<>();
  private final Set<Fault> suffered = EnumSet.noneOf(Fault.class);
  private @Nullable Host coordinatorHost;
  private @Nullable Coordinator coordinator;
  private @Nullable Entry viewFile;
  private @Nullable Roster newest;
  private int pendingStarts;
  private boolean complete;
  private boolean lossless = true;
  private boolean killed;
  private boolean weightsSkipped;

  /** Why the job is allowed to stop before its last round, or null if it must reach that round. */
  private @Nullable String excuse;

  Cluster(Fabric fabric, Scenario scenario) {
    this.fabric = fabric;
    timeline = fabric.timeline;
    this.scenario = scenario;
    judge = new Judge(scenario);
    saboteur = new Saboteur(this, fabric, scenario);
    wing = Wing.draw(this, fabric, scenario);
  }

  /** Runs the job. Returns null if it reached its last round, or else the valid reason why it did not. */
  @Nullable String run() {
    if (!scenario.embedded()) {
      timeline.after(fabric.latencyNs(), this::startCoordinator);
    }
    for (int rank = 0; rank < scenario.size(); rank++) {
      startWorker(
          rank,
          fabric.random.nextLong(300 * Timeline.MS)
              + (rank < scenario.founders()
                  ? 0
                  : Scenario.JOIN_TIMEOUT_NS / 2 + 400 * Timeline.MS));
    }
    while (pendingStarts > 0 || workers.stream().anyMatch(worker -> !worker.isStopped())) {
      for (int i = 0; i < 64; i++) {
        timeline.step();
      }
      Violation.unless(timeline.nowNs() < HANG_NS, () -> "a hang: " + running());
    }
    shutDown();

    Violation.unless(excuse != null || complete, () -> "the job did not reach its end");
    if (complete) {
      judge.audit(lossless);
    }
    if (wing != null) {
      wing.audit();
    }
    return complete ? null : excuse;
  }

  private void shutDown() {
    Stream.concat(Stream.ofNullable(coordinatorHost), workers.stream().map(worker -> worker.host))
        .forEach(Host::exit);
    pendingStarts = -1;
    fabric.comeToRest(2 * HANG_NS);
  }

  int rounds() {
    return judge.rounds();
  }

  int views() {
    return newest == null ? 0 : newest.view();
  }

  List<Trainee> running() {
    return workers.stream().filter(worker -> !worker.isStopped()).toList();
  }

  private void startWorker(int rank, long delayNs) {
    pendingStarts++;
    timeline.after(
        delayNs,
        () -> {
          pendingStarts--;
          if (complete || workers.size() >= MAX_STARTS) {
            return;
          }
          timeline.note("rank " + rank + " starts");
          boolean hosts = scenario.embedded() && rank == 0 && coordinator == null;
          Host host = new Host(fabric, rank, hosts ? Coordinator.TICK_NS : Participant.TICK_NS);
          int port = scenario.fixedPorts() ? 2 : 2 + workers.size();
          Trainee trainee = new Trainee(host, port, scenario, scenario.charter(), judge, this);
          workers.add(trainee);
          Host.Program worker = wing == null ? trainee : wing.beside(trainee, port);
          host.start(
              hosts
                  ? serve(host, Coordinator.embedded(scenario.charter().terms(), this), worker)
                  : worker);
        });
  }

  private void startCoordinator() {
    if (pendingStarts >= 0) {
      Host host = new Host(fabric, scenario.size(), Coordinator.TICK_NS);
      Coordinator started = Coordinator.separate(this);
      if (newest != null) {
        started.formNoMore();
      }
      host.start(serve(host, started, null));
    }
  }

  private Host.Program serve(Host host, Coordinator served, Host.@Nullable Program worker) {
    coordinatorHost = host;
    coordinator = served;
    fabric.listen(
        scenario.charter().coordinator(), host, new CoordinatorPort(served, "job", Runnable::run));
    return new Host.Program() {
      @Override
      public void react() {
        if (worker != null) {
          worker.react();
        }
      }

      @Override
      public void tick() {
        served.tick();
        react();
      }

      @Override
      public void died() {
        killed = true;
        if (worker != null) {
          excuse("rank 0 held the coordinator");
          worker.died();
        } else {
          timeline.after(
              fabric.random.nextLong(2 * Scenario.PEER_TIMEOUT_NS), Cluster.this::startCoordinator);
        }
      }
    };
  }

  void crashCoordinator(boolean amnesia) {
    Host host = requireNonNull(coordinatorHost);
    if (scenario.embedded()) {
      return;
    }
    if (amnesia) {
      host.kill(false);
      viewFile = null;
    } else {
      host.crashAfter(fabric.random.nextInt(4), false);
      timeline.after(Scenario.PEER_TIMEOUT_NS / 4, () -> host.kill(false));
    }
  }

  /** Records a fault, and whether the library's promises allow it to end the job. */
  void suffered(Fault fault, int rank) {
    suffered.add(fault);
    boolean silences = fault == Fault.PARTITION || fault == Fault.ONE_WAY;
    if (!scenario.isElastic() && !harmless()) {
      excuse("any loss ends this job");
    } else if (scenario.embedded() && (silences || (rank == 0 && fault == Fault.FREEZE))) {
      excuse("rank 0 held the coordinator");
    } else if (suffered.contains(Fault.COORDINATOR_AMNESIA) && !harmless()) {
      excuse("a coordinator without its view file needs every member");
    }
  }

  @Override
  public boolean hasSuffered(Fault fault) {
    return suffered.contains(fault);
  }

  @Override
  public boolean mayBeOver() {
    return complete || excuse != null;
  }

  @Override
  public boolean gentle() {
    return EnumSet.of(Fault.LEAVE, Fault.CUT).containsAll(suffered) && !killed;
  }

  @Override
  public boolean harmless() {
    return EnumSet.of(
                Fault.CUT, Fault.BLACK_HOLE, Fault.COORDINATOR_RESTART, Fault.COORDINATOR_AMNESIA)
            .containsAll(suffered)
        && !killed;
  }

  @Override
  public Optional<Entry> read() {
    return Optional.ofNullable(viewFile);
  }

  @Override
  public void write(Entry entry) {
    if (!requireNonNull(coordinatorHost).isAlive()) {
      return;
    }
    viewFile = entry;
    if (wing != null) {
      wing.written(entry);
    }
    Roster roster = entry.roster();
    if (roster.equals(newest)) {
      return;
    }
    timeline.note(
        "view " + roster.view() + " is " + roster.members().stream().map(Applicant::rank).toList());
    Roster before = newest;
    newest = roster;
    if (before == null) {
      // A second group would start the job from scratch, which this simulation does not test.
      timeline.after(0, requireNonNull(coordinator)::formNoMore);
    } else if (!roster.members().containsAll(before.members())) {
      lossless &= gentle();
      Violation.unless(
          !roster.members().isEmpty()
              || !scenario.isElastic()
              || running().stream()
                  .noneMatch(
                      worker ->
                          worker.isVeteran()
                              && !worker.isFinishing()
                              && before.ranks().contains(worker.host.machine)),
          () -> "the coordinator ended a group that had a living member");
      boolean veteranLost =
          running().stream()
              .anyMatch(
                  worker -> worker.isVeteran() && !roster.ranks().contains(worker.host.machine));
      Violation.unless(
          !harmless() || complete || !veteranLost,
          () -> "a member was evicted, though it could have been redialled");
      if (running().stream()
          .noneMatch(
              worker -> worker.isVeteran() && roster.ranks().contains(worker.host.machine))) {
        stateLost();
      }
    }
    if (before == null || roster.view() > before.view()) {
      saboteur.viewIssued(roster.view());
    }
  }

  private void excuse(String reason) {
    excuse = excuse == null ? reason : excuse;
  }

  private void stateLost() {
    if (!complete) {
      excuse("every member that held the state is gone");
    }
  }

  @Override
  public void residualsLost() {
    lossless = false;
  }

  /** Lets at most one joiner in a job skip the weights, and only after a worker has been killed anyway. */
  @Override
  public boolean skipsWeights(Trainee worker) {
    boolean skips = !weightsSkipped && killed && wing == null && worker.host != coordinatorHost;
    if (skips) {
      weightsSkipped = true;
      // The joiner will be refused, which the others see as a worker that closes.
      suffered(Fault.CLOSE, worker.host.machine);
    }
    return skips;
  }

  @Override
  public boolean mayDepart(Trainee worker, @Nullable Fault how) {
    return wing == null || wing.release(worker.host, how);
  }

  @Override
  public void stopped(Trainee worker, boolean inOrder, @Nullable String error) {
    Host host = worker.host;
    if (wing != null) {
      wing.abandon(host);
    }
    killed |= !host.isAlive();
    if (!host.isAlive() && !scenario.isElastic()) {
      excuse("any loss ends this job");
    }
    if (error != null) {
      timeline.note("rank " + host.machine + " fails: " + error);
    }
    // A worker that has not joined when the others finish has no group left to join. Nor has one
    // that finds a coordinator without its view file, because the simulation does not let that form
    // a second group.
    boolean late =
        error != null
            && (complete || suffered.contains(Fault.COORDINATOR_AMNESIA))
            && error.matches(".*(cannot join|did not form).*");
    Violation.unless(
        error == null || late || excuse != null,
        () -> "a worker failed for no good reason: " + error);
    complete |= inOrder;
    if (host != coordinatorHost) {
      host.exit();
    }
    if (newest != null && running().stream().noneMatch(Trainee::isVeteran)) {
      stateLost();
    }
    boolean needed = scenario.isElastic() || newest == null;
    if (!complete
        && error == null
        && needed
        && pendingStarts >= 0
        && !(scenario.embedded() && host.machine == 0)) {
      startWorker(host.machine, fabric.random.nextLong(Scenario.PEER_TIMEOUT_NS));
    }
  }
}
