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
import io.gradwire.internal.membership.CoordinatorDirectory;
import io.gradwire.internal.membership.MembershipView;
import io.gradwire.internal.membership.ViewStore;
import io.gradwire.internal.protocol.MemberStateMachine;
import io.gradwire.transport.internal.Transport;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import org.jspecify.annotations.Nullable;

/**
 * One simulated job of collectives. It starts the coordinator and the workers, restarts those that
 * die, and decides which faults may end the job.
 */
final class SimCollectivesJob implements SimJob, SimGroupWorker.Supervisor {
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
  private final SimCoordination coordination;
  private final Map<SimProcess, CoordinatorDirectory> directories = new HashMap<>();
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
        scenario.subgroupSize() == 0
            ? null
            : new SimSubgroup(network, scenario, faults, world, this::directoryOf);
    coordination =
        scenario.elects()
            ? new SimElectedCoordinators(network, scenario, faults, world, this::onViewsStored)
            : new SimSingleCoordinator(network, scenario, faults, world, this::onViewsStored);
  }

  @Override
  public @Nullable String run() {
    coordination.start();
    long lateNs = CollectivesScenario.JOIN_TIMEOUT_NS / 2 + 400 * SimScheduler.MS;
    for (int rank = 0; rank < scenario.size(); rank++) {
      scheduleWorker(
          rank,
          random.nextLong(300 * SimScheduler.MS) + (rank < scenario.initialWorkers() ? 0 : lateNs));
    }
    while (coordination.hasLingeringWorkers() || pendingStarts > 0 || !runningWorkers().isEmpty()) {
      for (int i = 0; i < 64; i++) {
        scheduler.step();
      }
      check(scheduler.nowNs() < HANG_NS, "a hang: %s", runningWorkers());
    }
    shutDown = true;
    faultInjector.stop();
    coordination.shutDown();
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
    boolean mayCoordinate = scenario.embedded() && (rank == 0 || scenario.elects());
    SimProcess process =
        new SimProcess(
            network, rank, mayCoordinate ? Coordinator.TICK_NS : MemberStateMachine.TICK_NS);
    int port = scenario.fixedPorts() ? 2 : 2 + world.workers.size();
    directories.put(process, coordination.startInWorker(process, port));
    process.start(
        new MachineProgram(process, new SimGroupWorker(process, port, scenario, world, this)));
  }

  @Override
  public CoordinatorDirectory directoryOf(SimProcess process) {
    return requireNonNull(directories.get(process));
  }

  @Override
  public Transport.Acceptor route(SimProcess process, Transport.Acceptor links) {
    return coordination.route(process, links);
  }

  /**
   * What a worker's process runs: the worker, and its parts of the sub-group and the coordinator.
   */
  private final class MachineProgram implements SimProcess.Program {
    private final SimProcess process;
    private final SimGroupWorker worker;

    MachineProgram(SimProcess process, SimGroupWorker worker) {
      this.process = process;
      this.worker = worker;
    }

    @Override
    public void processEvents() {
      coordination.run(process, false);
      worker.processEvents();
      if (subgroup != null) {
        subgroup.runBeside(worker);
      }
    }

    @Override
    public void tick() {
      coordination.run(process, true);
      processEvents();
    }

    @Override
    public void onKilled() {
      faults.anyProcessKilled = true;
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
              .filter(socket -> socket.remoteMachine() != coordination.process().machine)
              .limit(1)
              .toList();
    } else if (!sockets.isEmpty() && (random.nextBoolean() || !scenario.behindNat().isEmpty())) {
      // A worker behind NAT that lost all its connections at once would look like a dead one.
      sockets = List.of(SimScenario.oneOf(sockets, random));
    }
    return new FaultTarget(victim.process, coordination.process(), sockets);
  }

  @Override
  public void onFault(SimFault fault, FaultTarget target, long durationNs) {
    recordFault(fault);
    coordination.onFault(fault);
    switch (fault) {
      case CUT, BLACK_HOLE -> linksRecoveredNs = scheduler.nowNs() + SimNetwork.PEER_TIMEOUT_NS;
      case LEAVE, CLOSE ->
          world.workers.stream()
              .filter(worker -> worker.process == target.worker())
              .forEach(worker -> worker.requestDeparture(fault));
      default -> {}
    }
  }

  /** Records a fault, and whether the library's promises allow it to end the job. */
  private void recordFault(SimFault fault) {
    faults.injected.add(fault);
    if (!scenario.isElastic() && !faults.forbidsEviction()) {
      world.allowEarlyStop("any loss ends this job");
    } else if (faults.hasLostViewFile() && !faults.forbidsEviction()) {
      world.allowEarlyStop("a coordinator without its view file needs every member");
    }
  }

  private void onViewsStored(ViewStore.Entry entry) {
    if (subgroup != null) {
      subgroup.onViewsStored(entry);
    }
    MembershipView before = world.view();
    MembershipView view = entry.membershipView();
    if (view.equals(before)) {
      return;
    }
    if (before == null) {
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
            && joiner != coordination.process();
    if (skips) {
      weightsSkipped = true;
      // The joiner will be refused, which the others see as a worker that closes.
      recordFault(SimFault.CLOSE);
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
    coordination.onWorkerStopped(
        process,
        () -> {
          boolean needed = !world.isComplete() && (scenario.isElastic() || world.view() == null);
          if (needed && error == null && !shutDown) {
            scheduleWorker(process.machine, random.nextLong(SimNetwork.PEER_TIMEOUT_NS));
          }
        });
  }
}
