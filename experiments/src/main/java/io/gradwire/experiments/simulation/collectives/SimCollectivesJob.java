package io.gradwire.experiments.simulation.collectives;

import static io.gradwire.experiments.invariants.InvariantViolation.check;
import static java.util.Objects.requireNonNull;

import io.gradwire.experiments.simulation.world.FaultInjector;
import io.gradwire.experiments.simulation.world.SimFault;
import io.gradwire.experiments.simulation.world.SimJob;
import io.gradwire.experiments.simulation.world.SimNetwork;
import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.experiments.simulation.world.SimScenario;
import io.gradwire.experiments.simulation.world.SimScheduler;
import io.gradwire.experiments.simulation.world.SimSocket;
import io.gradwire.internal.membership.Coordinator;
import io.gradwire.internal.membership.CoordinatorAcceptor;
import io.gradwire.internal.membership.MembershipView;
import io.gradwire.internal.membership.ViewStore;
import io.gradwire.internal.protocol.MemberStateMachine;
import java.util.List;
import java.util.Optional;
import java.util.SplittableRandom;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * One simulated job of collectives. It starts the coordinator and the workers, restarts those that
 * die, stands in for the coordinator's view file, and decides which faults may end the job.
 */
final class SimCollectivesJob implements SimJob, SimGroupWorker.Supervisor, ViewStore {
  /**
   * The time after which a job counts as hung. It is far beyond every deadline but the call
   * timeout, on which no correct wait may depend.
   */
  private static final long HANG_NS = 20 * CollectivesScenario.JOIN_TIMEOUT_NS;

  private static final int MAX_RESTARTS = 16;

  private final SimNetwork network;
  private final SimScheduler scheduler;
  private final SplittableRandom random;
  private final CollectivesScenario scenario;
  private final FaultInjector faultInjector;
  private final SimGroupFaultHistory faults = new SimGroupFaultHistory();
  private final SimGroupChecker world;
  private final @Nullable SimSubgroup subgroup;
  private @Nullable SimProcess coordinatorProcess;
  private @Nullable Coordinator coordinator;
  private @Nullable Entry viewFile;
  private int pendingStarts;
  private boolean shutDown;
  private boolean weightsSkipped;

  /**
   * The earliest time for the next black hole. A link whose redials also fail cannot recover within
   * the peer timeout.
   */
  private long linksRecoveredNs;

  SimCollectivesJob(SimNetwork network, CollectivesScenario scenario, FaultInjector faultInjector) {
    this.network = network;
    this.scenario = scenario;
    this.faultInjector = faultInjector;
    scheduler = network.scheduler;
    random = network.random;
    world =
        new SimGroupChecker(
            network, scenario.workload(), faults, scenario.protocolConfig(), scenario.rounds());
    subgroup =
        scenario.subgroupSize() == 0 ? null : new SimSubgroup(network, scenario, faults, world);
  }

  @Override
  public @Nullable String run() {
    if (!scenario.embedded()) {
      scheduler.schedule(network.randomLatencyNs(), this::startCoordinator);
    }
    long lateNs = CollectivesScenario.JOIN_TIMEOUT_NS / 2 + 400 * SimScheduler.MS;
    for (int rank = 0; rank < scenario.size(); rank++) {
      scheduleWorker(
          rank,
          random.nextLong(300 * SimScheduler.MS) + (rank < scenario.initialWorkers() ? 0 : lateNs));
    }
    while (pendingStarts > 0 || !runningWorkers().isEmpty()) {
      for (int i = 0; i < 64; i++) {
        scheduler.step();
      }
      check(scheduler.nowNs() < HANG_NS, "a hang: %s", runningWorkers());
    }
    shutDown = true;
    faultInjector.stop();
    Stream.ofNullable(coordinatorProcess).forEach(SimProcess::exit);
    world.workers.forEach(worker -> worker.process.exit());
    network.drain(2 * HANG_NS);
    check(world.mayBeOver(), "the job did not reach its end");
    world.checkConservation();
    if (subgroup != null) {
      subgroup.checkConservation();
    }
    return world.stoppedBy();
  }

  @Override
  public long workDone() {
    return world.rounds.rounds();
  }

  @Override
  public long changes() {
    MembershipView view = world.view();
    return view == null ? 0 : view.number();
  }

  private List<SimGroupWorker> runningWorkers() {
    return world.workers.stream().filter(worker -> !worker.isStopped()).toList();
  }

  private void scheduleWorker(int rank, long delayNs) {
    pendingStarts++;
    scheduler.schedule(delayNs, () -> startWorker(rank));
  }

  private void startWorker(int rank) {
    pendingStarts--;
    if (world.isComplete() || world.workers.size() >= scenario.size() + MAX_RESTARTS) {
      return;
    }
    scheduler.log("rank " + rank + " starts");
    if (world.view() != null && random.nextBoolean()) {
      // Hit the job while this worker joins.
      faultInjector.injectWithin(15 * scenario.latencyNs(), this);
    }
    boolean hostsCoordinator = scenario.embedded() && rank == 0 && coordinator == null;
    SimProcess process =
        new SimProcess(
            network, rank, hostsCoordinator ? Coordinator.TICK_NS : MemberStateMachine.TICK_NS);
    int port = scenario.fixedPorts() ? 2 : 2 + world.workers.size();
    process.start(
        new MachineProgram(process, new SimGroupWorker(process, port, scenario, world, this)));
    if (hostsCoordinator) {
      host(Coordinator.embedded(world.config.groupConfig(), this), process);
    }
  }

  private void startCoordinator() {
    if (!shutDown) {
      SimProcess process = new SimProcess(network, scenario.size(), Coordinator.TICK_NS);
      Coordinator started = Coordinator.standalone(this);
      if (world.view() != null) {
        started.stopFormingGroups();
      }
      process.start(new MachineProgram(process, null));
      host(started, process);
    }
  }

  private void host(Coordinator started, SimProcess process) {
    coordinator = started;
    coordinatorProcess = process;
    network.listen(
        world.config.coordinator(),
        process,
        new CoordinatorAcceptor(started, "job", Runnable::run, null));
  }

  /** What one process runs: a worker with its part of the sub-group, the coordinator, or both. */
  private final class MachineProgram implements SimProcess.Program {
    private final SimProcess process;
    private final @Nullable SimGroupWorker worker;

    MachineProgram(SimProcess process, @Nullable SimGroupWorker worker) {
      this.process = process;
      this.worker = worker;
    }

    @Override
    public void processEvents() {
      if (worker != null) {
        worker.processEvents();
        if (subgroup != null) {
          subgroup.runBeside(worker);
        }
      }
    }

    @Override
    public void tick() {
      if (process == coordinatorProcess) {
        requireNonNull(coordinator).tick();
      }
      processEvents();
    }

    @Override
    public void onKilled() {
      faults.anyProcessKilled |= process == coordinatorProcess;
      if (worker == null) {
        scheduler.schedule(
            random.nextLong(2 * SimNetwork.PEER_TIMEOUT_NS),
            SimCollectivesJob.this::startCoordinator);
        return;
      }
      if (process == coordinatorProcess) {
        world.allowEarlyStop("rank 0 held the coordinator");
      }
      worker.onKilled();
    }
  }

  @Override
  public @Nullable FaultTarget chooseTarget(SimFault fault) {
    List<SimGroupWorker> running = runningWorkers();
    if (running.isEmpty()
        || (fault == SimFault.BLACK_HOLE && scheduler.nowNs() < linksRecoveredNs)) {
      return null;
    }
    // The worker that has run longest is usually the donor, which joiners depend on.
    boolean isJoining = !running.stream().allMatch(SimGroupWorker::isActiveMember);
    SimGroupWorker victim =
        isJoining && random.nextBoolean() ? running.get(0) : SimScenario.oneOf(running, random);
    // Losing the last member ends the job, after which there is nothing to check.
    if (fault != SimFault.CUT
        && running.stream().noneMatch(other -> other != victim && other.isActiveMember())
        && random.nextInt(4) > 0) {
      return null;
    }
    List<SimSocket> sockets = victim.process.openSockets();
    if (fault == SimFault.BLACK_HOLE) {
      sockets =
          sockets.stream()
              .filter(socket -> socket.remoteMachine() != scenario.coordinatorMachine())
              .limit(1)
              .toList();
    } else if (!sockets.isEmpty() && (random.nextBoolean() || !scenario.behindNat().isEmpty())) {
      // A worker behind NAT that lost all its connections at once would look like a dead one.
      sockets = List.of(SimScenario.oneOf(sockets, random));
    }
    return new FaultTarget(victim.process, requireNonNull(coordinatorProcess), sockets);
  }

  @Override
  public void onFault(SimFault fault, FaultTarget target, long durationNs) {
    recordFault(fault, target.worker().machine);
    switch (fault) {
      case CUT, BLACK_HOLE -> linksRecoveredNs = scheduler.nowNs() + SimNetwork.PEER_TIMEOUT_NS;
      case LEAVE, CLOSE ->
          world.workers.stream()
              .filter(worker -> worker.process == target.worker())
              .forEach(worker -> worker.requestDeparture(fault));
      case SERVICE_AMNESIA -> {
        target.service().kill(false);
        viewFile = null;
      }
      default -> {}
    }
  }

  /** Records a fault, and whether the library's promises allow it to end the job. */
  private void recordFault(SimFault fault, int rank) {
    faults.injected.add(fault);
    boolean blocksTraffic = fault == SimFault.PARTITION || fault == SimFault.UNREACHABLE;
    if (!scenario.isElastic() && !faults.forbidsEviction()) {
      world.allowEarlyStop("any loss ends this job");
    } else if (scenario.embedded() && (blocksTraffic || (rank == 0 && fault == SimFault.FREEZE))) {
      world.allowEarlyStop("rank 0 held the coordinator");
    } else if (faults.hasLostViewFile() && !faults.forbidsEviction()) {
      world.allowEarlyStop("a coordinator without its view file needs every member");
    }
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
    MembershipView before = world.view();
    MembershipView view = entry.membershipView();
    if (view.equals(before)) {
      return;
    }
    if (before == null) {
      // A second group would start the job from scratch, which this simulation does not test.
      scheduler.schedule(0, requireNonNull(coordinator)::stopFormingGroups);
      faultInjector.injectWithin(scenario.usualFaultIntervalNs(), this);
    } else if (view.number() > before.number() && random.nextBoolean()) {
      // Hit the job in the middle of this view change.
      faultInjector.injectWithin(3 * scenario.latencyNs(), this);
    }
    if (before != null && !view.members().containsAll(before.members())) {
      if (!faults.forbidsResidualLoss()) {
        world.allowResidualLoss();
      }
      if (view.members().isEmpty()) {
        world.checkNoMemberIsLeft();
      }
    }
    world.onView(view);
  }

  /**
   * Lets at most one joiner in a job skip the weights, and only after a worker has been killed
   * anyway.
   */
  @Override
  public boolean skipsWeights(SimProcess joiner) {
    boolean skips =
        !weightsSkipped
            && faults.anyProcessKilled
            && subgroup == null
            && joiner != coordinatorProcess;
    if (skips) {
      weightsSkipped = true;
      // The joiner will be refused, which the others see as a worker that closes.
      recordFault(SimFault.CLOSE, joiner.machine);
    }
    return skips;
  }

  @Override
  public boolean mayDepart(SimGroupWorker worker, @Nullable SimFault how) {
    return subgroup == null || subgroup.requestDeparture(worker.process, how);
  }

  @Override
  public void onStopped(SimGroupWorker worker, boolean finishedCleanly, @Nullable String error) {
    SimProcess process = worker.process;
    if (subgroup != null) {
      subgroup.onWorldWorkerStopped(process);
    }
    faults.anyProcessKilled |= !process.isAlive();
    if (!process.isAlive() && !scenario.isElastic()) {
      world.allowEarlyStop("any loss ends this job");
    }
    world.onStopped(worker, finishedCleanly, error, false);
    if (process != coordinatorProcess) {
      process.exit();
    }
    boolean needed = !world.isComplete() && (scenario.isElastic() || world.view() == null);
    if (needed && error == null && !shutDown && !(scenario.embedded() && process.machine == 0)) {
      scheduleWorker(process.machine, random.nextLong(SimNetwork.PEER_TIMEOUT_NS));
    }
  }
}
