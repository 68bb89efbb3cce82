package io.gradwire.experiments.simulation.collectives;

import static java.util.Objects.requireNonNull;

import io.gradwire.experiments.simulation.collectives.JobScenario.Fault;
import io.gradwire.experiments.simulation.world.InvariantViolation;
import io.gradwire.experiments.simulation.world.SimNetwork;
import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.experiments.simulation.world.SimScheduler;
import io.gradwire.internal.membership.Coordinator;
import io.gradwire.internal.membership.CoordinatorAcceptor;
import io.gradwire.internal.membership.MemberInfo;
import io.gradwire.internal.membership.MembershipView;
import io.gradwire.internal.membership.ViewStore;
import io.gradwire.internal.protocol.GroupProtocol;
import java.util.ArrayList;
import java.util.EnumSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * One simulated job. It starts the coordinator and the workers, restarts those that die, stands in
 * for the coordinator's view file, and checks that the job ends as the library promises.
 */
final class SimJob implements SimWorker.Supervisor, ViewStore, SimSubgroup.EnclosingJob {
  /**
   * The time after which a job counts as hung. It is far beyond every deadline but the call
   * timeout, on which no correct wait may depend.
   */
  private static final long HANG_NS = 20 * JobScenario.JOIN_TIMEOUT_NS;

  private static final int MAX_STARTS = 20;

  private final SimNetwork network;
  private final SimScheduler scheduler;
  private final JobScenario scenario;
  private final InvariantChecker checker;
  private final FaultInjector faultInjector;
  private final @Nullable SimSubgroup subgroup;
  private final List<SimWorker> workers = new ArrayList<>();
  private final Set<Fault> injectedFaults = EnumSet.noneOf(Fault.class);
  private @Nullable SimProcess coordinatorProcess;
  private @Nullable Coordinator coordinator;
  private @Nullable Entry viewFile;
  private @Nullable MembershipView newestView;
  private int pendingStarts;
  private boolean complete;
  private boolean lossless = true;
  private boolean anyProcessKilled;
  private boolean weightsSkipped;

  /** Why the job is allowed to stop before its last round, or null if it must reach that round. */
  private @Nullable String earlyStopReason;

  SimJob(SimNetwork network, JobScenario scenario) {
    this.network = network;
    scheduler = network.scheduler;
    this.scenario = scenario;
    checker = new InvariantChecker(scenario);
    faultInjector = new FaultInjector(this, network, scenario);
    subgroup = SimSubgroup.draw(this, network, scenario);
  }

  /**
   * Runs the job. Returns null if it reached its last round, or else the valid reason why it did
   * not.
   */
  @Nullable String run() {
    if (!scenario.embedded()) {
      scheduler.schedule(network.randomLatencyNs(), this::startCoordinator);
    }
    for (int rank = 0; rank < scenario.size(); rank++) {
      startWorker(
          rank,
          network.random.nextLong(300 * SimScheduler.MS)
              + (rank < scenario.initialWorkers()
                  ? 0
                  : JobScenario.JOIN_TIMEOUT_NS / 2 + 400 * SimScheduler.MS));
    }
    while (pendingStarts > 0 || workers.stream().anyMatch(worker -> !worker.isStopped())) {
      for (int i = 0; i < 64; i++) {
        scheduler.step();
      }
      InvariantViolation.check(scheduler.nowNs() < HANG_NS, () -> "a hang: " + runningWorkers());
    }
    shutDown();

    InvariantViolation.check(
        earlyStopReason != null || complete, () -> "the job did not reach its end");
    if (complete) {
      checker.checkConservation(lossless);
    }
    if (subgroup != null) {
      subgroup.checkConservation();
    }
    return complete ? null : earlyStopReason;
  }

  private void shutDown() {
    Stream.concat(
            Stream.ofNullable(coordinatorProcess), workers.stream().map(worker -> worker.process))
        .forEach(SimProcess::exit);
    pendingStarts = -1;
    network.drain(2 * HANG_NS);
  }

  int roundCount() {
    return checker.committedRounds();
  }

  int viewCount() {
    return newestView == null ? 0 : newestView.number();
  }

  List<SimWorker> runningWorkers() {
    return workers.stream().filter(worker -> !worker.isStopped()).toList();
  }

  private void startWorker(int rank, long delayNs) {
    pendingStarts++;
    scheduler.schedule(
        delayNs,
        () -> {
          pendingStarts--;
          if (complete || workers.size() >= MAX_STARTS) {
            return;
          }
          scheduler.log("rank " + rank + " starts");
          boolean hostsCoordinator = scenario.embedded() && rank == 0 && coordinator == null;
          SimProcess process =
              new SimProcess(
                  network, rank, hostsCoordinator ? Coordinator.TICK_NS : GroupProtocol.TICK_NS);
          int port = scenario.fixedPorts() ? 2 : 2 + workers.size();
          SimWorker simWorker =
              new SimWorker(process, port, scenario, scenario.protocolConfig(), checker, this);
          workers.add(simWorker);
          SimProcess.Program worker =
              subgroup == null ? simWorker : subgroup.runAlongside(simWorker, port);
          process.start(
              hostsCoordinator
                  ? coordinatorProgram(
                      process,
                      Coordinator.embedded(scenario.protocolConfig().groupConfig(), this),
                      worker)
                  : worker);
        });
  }

  private void startCoordinator() {
    if (pendingStarts >= 0) {
      SimProcess process = new SimProcess(network, scenario.size(), Coordinator.TICK_NS);
      Coordinator started = Coordinator.standalone(this);
      if (newestView != null) {
        started.stopFormingGroups();
      }
      process.start(coordinatorProgram(process, started, null));
    }
  }

  private SimProcess.Program coordinatorProgram(
      SimProcess process, Coordinator newCoordinator, SimProcess.@Nullable Program worker) {
    coordinatorProcess = process;
    coordinator = newCoordinator;
    network.listen(
        scenario.protocolConfig().coordinator(),
        process,
        new CoordinatorAcceptor(newCoordinator, "job", Runnable::run));
    return new SimProcess.Program() {
      @Override
      public void processEvents() {
        if (worker != null) {
          worker.processEvents();
        }
      }

      @Override
      public void tick() {
        newCoordinator.tick();
        processEvents();
      }

      @Override
      public void onKilled() {
        anyProcessKilled = true;
        if (worker != null) {
          allowEarlyStop("rank 0 held the coordinator");
          worker.onKilled();
        } else {
          scheduler.schedule(
              network.random.nextLong(2 * JobScenario.PEER_TIMEOUT_NS),
              SimJob.this::startCoordinator);
        }
      }
    };
  }

  void crashCoordinator(boolean losesViewFile) {
    SimProcess process = requireNonNull(coordinatorProcess);
    if (scenario.embedded()) {
      return;
    }
    if (losesViewFile) {
      process.kill(false);
      viewFile = null;
    } else {
      process.crashAfter(network.random.nextInt(4), false);
      scheduler.schedule(JobScenario.PEER_TIMEOUT_NS / 4, () -> process.kill(false));
    }
  }

  /** Records a fault, and whether the library's promises allow it to end the job. */
  void recordFault(Fault fault, int rank) {
    injectedFaults.add(fault);
    boolean blocksTraffic = fault == Fault.PARTITION || fault == Fault.ONE_WAY;
    if (!scenario.isElastic() && !forbidsEviction()) {
      allowEarlyStop("any loss ends this job");
    } else if (scenario.embedded() && (blocksTraffic || (rank == 0 && fault == Fault.FREEZE))) {
      allowEarlyStop("rank 0 held the coordinator");
    } else if (injectedFaults.contains(Fault.COORDINATOR_AMNESIA) && !forbidsEviction()) {
      allowEarlyStop("a coordinator without its view file needs every member");
    }
  }

  @Override
  public boolean hasInjected(Fault fault) {
    return injectedFaults.contains(fault);
  }

  @Override
  public boolean mayBeOver() {
    return complete || earlyStopReason != null;
  }

  @Override
  public boolean forbidsResidualLoss() {
    return EnumSet.of(Fault.LEAVE, Fault.CUT).containsAll(injectedFaults) && !anyProcessKilled;
  }

  @Override
  public boolean forbidsEviction() {
    return EnumSet.of(
                Fault.CUT, Fault.BLACK_HOLE, Fault.COORDINATOR_RESTART, Fault.COORDINATOR_AMNESIA)
            .containsAll(injectedFaults)
        && !anyProcessKilled;
  }

  @Override
  public Optional<Entry> read() {
    return Optional.ofNullable(viewFile);
  }

  @Override
  public void write(Entry entry) {
    if (!requireNonNull(coordinatorProcess).isAlive()) {
      return;
    }
    viewFile = entry;
    if (subgroup != null) {
      subgroup.onViewsStored(entry);
    }
    MembershipView membershipView = entry.membershipView();
    if (membershipView.equals(newestView)) {
      return;
    }
    scheduler.log(
        "view "
            + membershipView.number()
            + " is "
            + membershipView.members().stream().map(MemberInfo::rank).toList());
    MembershipView before = newestView;
    newestView = membershipView;
    if (before == null) {
      // A second group would start the job from scratch, which this simulation does not test.
      scheduler.schedule(0, requireNonNull(coordinator)::stopFormingGroups);
    } else if (!membershipView.members().containsAll(before.members())) {
      lossless &= forbidsResidualLoss();
      InvariantViolation.check(
          !membershipView.members().isEmpty()
              || !scenario.isElastic()
              || runningWorkers().stream()
                  .noneMatch(
                      worker ->
                          worker.isActiveMember()
                              && !worker.isFinishing()
                              && before.ranks().contains(worker.process.machine)),
          () -> "the coordinator ended a group that had a living member");
      boolean memberLost =
          runningWorkers().stream()
              .anyMatch(
                  worker ->
                      worker.isActiveMember()
                          && !membershipView.ranks().contains(worker.process.machine));
      InvariantViolation.check(
          !forbidsEviction() || complete || !memberLost,
          () -> "a member was evicted, though it could have been redialled");
      if (runningWorkers().stream()
          .noneMatch(
              worker ->
                  worker.isActiveMember()
                      && membershipView.ranks().contains(worker.process.machine))) {
        onStateLost();
      }
    }
    if (before == null || membershipView.number() > before.number()) {
      faultInjector.onViewIssued(membershipView.number());
    }
  }

  private void allowEarlyStop(String reason) {
    earlyStopReason = earlyStopReason == null ? reason : earlyStopReason;
  }

  private void onStateLost() {
    if (!complete) {
      allowEarlyStop("every member that held the state is gone");
    }
  }

  @Override
  public void onResidualsLost() {
    lossless = false;
  }

  /**
   * Lets at most one joiner in a job skip the weights, and only after a worker has been killed
   * anyway.
   */
  @Override
  public boolean skipsWeights(SimWorker worker) {
    boolean skips =
        !weightsSkipped
            && anyProcessKilled
            && subgroup == null
            && worker.process != coordinatorProcess;
    if (skips) {
      weightsSkipped = true;
      // The joiner will be refused, which the others see as a worker that closes.
      recordFault(Fault.CLOSE, worker.process.machine);
    }
    return skips;
  }

  @Override
  public boolean mayDepart(SimWorker worker, @Nullable Fault how) {
    return subgroup == null || subgroup.requestDeparture(worker.process, how);
  }

  @Override
  public void onStopped(SimWorker worker, boolean finishedCleanly, @Nullable String error) {
    SimProcess process = worker.process;
    if (subgroup != null) {
      subgroup.onWorldWorkerStopped(process);
    }
    anyProcessKilled |= !process.isAlive();
    if (!process.isAlive() && !scenario.isElastic()) {
      allowEarlyStop("any loss ends this job");
    }
    if (error != null) {
      scheduler.log("rank " + process.machine + " fails: " + error);
    }
    // A worker that has not joined when the others finish has no group left to join. Nor has one
    // that finds a coordinator without its view file, because the simulation does not let that form
    // a second group.
    boolean late =
        error != null
            && (complete || injectedFaults.contains(Fault.COORDINATOR_AMNESIA))
            && error.matches(".*(cannot join|did not form).*");
    InvariantViolation.check(
        error == null || late || earlyStopReason != null,
        () -> "a worker failed for no good reason: " + error);
    complete |= finishedCleanly;
    if (process != coordinatorProcess) {
      process.exit();
    }
    if (newestView != null && runningWorkers().stream().noneMatch(SimWorker::isActiveMember)) {
      onStateLost();
    }
    boolean needed = scenario.isElastic() || newestView == null;
    if (!complete
        && error == null
        && needed
        && pendingStarts >= 0
        && !(scenario.embedded() && process.machine == 0)) {
      startWorker(process.machine, network.random.nextLong(JobScenario.PEER_TIMEOUT_NS));
    }
  }
}
