package io.gradwire.experiments.simulation.collectives;

import io.gradwire.experiments.simulation.world.SimFault;
import io.gradwire.experiments.simulation.world.SimNetwork;
import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.experiments.simulation.world.SimScheduler;
import io.gradwire.internal.membership.CoordinatorDirectory;
import io.gradwire.internal.membership.MembershipView;
import io.gradwire.internal.membership.ProtocolConfig;
import io.gradwire.internal.membership.ViewStore;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.Function;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * A sub-group of a simulated job's first ranks, which trains its own model alongside the world. It
 * shares the job's processes, faults and coordinator, and has its own {@link SimGroupChecker}.
 */
final class SimSubgroup implements SimGroupWorker.Supervisor {
  /** Keeps the sub-group's ports apart from the world's. */
  private static final int FIRST_PORT = 100;

  /** How long a worker that is leaving the world waits for its call in the sub-group to finish. */
  private static final long DEPARTURE_TIMEOUT_NS = 3 * SimNetwork.PEER_TIMEOUT_NS;

  private final SimScheduler scheduler;
  private final CollectivesScenario scenario;
  private final SimGroupFaultHistory faults;
  private final SimGroupChecker world;
  private final SimGroupChecker group;
  private final Function<SimProcess, CoordinatorDirectory> directories;
  private final Map<SimProcess, SimGroupWorker> workers = new LinkedHashMap<>();
  private final Set<SimProcess> leaving = new HashSet<>();

  /**
   * Whether the coordinator has ended the sub-group. A second one would start from scratch, which
   * this simulation does not test.
   */
  private boolean ended;

  SimSubgroup(
      SimNetwork network,
      CollectivesScenario scenario,
      SimGroupFaultHistory faults,
      SimGroupChecker world,
      Function<SimProcess, CoordinatorDirectory> directories) {
    this.directories = directories;
    this.scenario = scenario;
    this.faults = faults;
    this.world = world;
    scheduler = network.scheduler;
    List<Integer> ranks = IntStream.range(0, scenario.subgroupSize()).boxed().toList();
    ProtocolConfig config =
        world.config.withGroupConfig(world.config.groupConfig().subgroup("wing", ranks));
    // With fewer rounds, it tends to finish before the world does.
    group =
        new SimGroupChecker(network, scenario.workload(), faults, config, world.roundCount * 3 / 4);
  }

  /** Runs the sub-group's worker of a process, which starts once the world has admitted it. */
  void runBeside(SimGroupWorker inWorld) {
    SimProcess process = inWorld.process;
    if (!workers.containsKey(process)
        && inWorld.isAdmitted()
        && process.machine < group.size()
        && !(group.isComplete() || ended || leaving.contains(process))) {
      workers.put(
          process, new SimGroupWorker(process, FIRST_PORT + inWorld.port, scenario, group, this));
    }
    SimGroupWorker worker = workers.get(process);
    if (worker != null) {
      worker.processEvents();
    }
  }

  /**
   * Asks a process that is about to leave the world to leave the sub-group first, and returns
   * whether it has done so.
   */
  boolean requestDeparture(SimProcess process, @Nullable SimFault how) {
    SimGroupWorker worker = workers.get(process);
    if (leaving.add(process) && worker != null) {
      if (how != null) {
        worker.requestDeparture(how);
      }
      process.schedule(DEPARTURE_TIMEOUT_NS, () -> forceStop(worker));
    }
    return worker == null || worker.isStopped();
  }

  private void forceStop(SimGroupWorker worker) {
    if (!worker.isStopped()) {
      group.allowEarlyStop("a worker has left the world");
      group.log("rank " + worker.process.machine + " stops waiting");
      worker.onKilled();
    }
  }

  /** Stops the sub-group worker of a process whose world worker has stopped. */
  void onWorldWorkerStopped(SimProcess process) {
    leaving.add(process);
    SimGroupWorker worker = workers.get(process);
    if (worker != null && !worker.isStopped()) {
      worker.onKilled();
    }
  }

  /** Checks the views that the coordinator has just stored. */
  void onViewsStored(ViewStore.Entry entry) {
    MembershipView before = group.view();
    MembershipView view =
        entry.groups().stream().map(ViewStore.Entry::membershipView).findFirst().orElse(null);
    if (ended || Objects.equals(view, before) || (view == null && entry.partial())) {
      return;
    }
    if (view != null && (before == null || view.number() > before.number())) {
      group.onView(view);
      return;
    }
    if (!(group.isComplete() || world.mayBeOver() || faults.hasLostViewFile())) {
      group.checkNoMemberIsLeft();
    }
    ended = true;
    group.log("the coordinator has ended it");
    group.allowEarlyStop("the coordinator has ended it");
    scheduler.schedule(0, this::stopUnfinishedWorkers);
  }

  private void stopUnfinishedWorkers() {
    for (SimGroupWorker worker : List.copyOf(workers.values())) {
      if (!worker.isStopped() && !worker.isFinishing()) {
        worker.onKilled();
      }
    }
  }

  @Override
  public CoordinatorDirectory directoryOf(SimProcess process) {
    return directories.apply(process);
  }

  @Override
  public void onStopped(SimGroupWorker worker, boolean finishedCleanly, @Nullable String error) {
    group.onStopped(worker, finishedCleanly, error, world.mayBeOver());
  }

  void checkConservation() {
    if (!faults.forbidsResidualLoss()) {
      group.allowResidualLoss();
    }
    group.checkConservation();
  }
}
