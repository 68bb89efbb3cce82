package io.gradwire.experiments.simulation.collectives;

import static java.util.Objects.requireNonNull;

import io.gradwire.experiments.simulation.collectives.JobScenario.Fault;
import io.gradwire.experiments.simulation.world.InvariantViolation;
import io.gradwire.experiments.simulation.world.SimNetwork;
import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.experiments.simulation.world.SimScheduler;
import io.gradwire.internal.membership.GroupConfig;
import io.gradwire.internal.membership.MembershipView;
import io.gradwire.internal.membership.ProtocolConfig;
import io.gradwire.internal.membership.ViewStore;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * A sub-group of a simulated job's first ranks, which trains its own model alongside the world. It
 * shares the job's processes, faults and coordinator, and has its own {@link InvariantChecker}.
 */
final class SimSubgroup implements SimWorker.Supervisor {
  /** Keeps the sub-group's ports apart from the world's. */
  private static final int FIRST_PORT = 100;

  /** How long a worker that is leaving the world waits for its call in the sub-group to finish. */
  private static final long DEPARTURE_TIMEOUT_NS = 3 * JobScenario.PEER_TIMEOUT_NS;

  /** What the sub-group needs to know about the enclosing job. */
  interface EnclosingJob {
    /** Whether none of the faults so far can justify evicting a member. */
    boolean forbidsEviction();

    /** Whether none of the faults so far can justify losing a residual. */
    boolean forbidsResidualLoss();

    /** Whether the world has finished, or is allowed to stop early. */
    boolean mayBeOver();

    boolean hasInjected(Fault fault);
  }

  private final EnclosingJob job;
  private final SimScheduler scheduler;
  private final JobScenario scenario;
  private final ProtocolConfig config;
  private final InvariantChecker checker;
  private final Map<SimProcess, SimWorker> workers = new LinkedHashMap<>();
  private final Set<SimProcess> leaving = new HashSet<>();
  private @Nullable MembershipView newestView;
  private boolean lossless = true;
  private boolean complete;

  /** Whether the sub-group is allowed to stop before its last round. */
  private boolean mayStopEarly;

  /**
   * Whether the coordinator has ended the sub-group. A second one would start from scratch, which
   * this simulation does not test.
   */
  private boolean ended;

  private SimSubgroup(EnclosingJob job, SimNetwork network, JobScenario worldScenario, int size) {
    this.job = job;
    scheduler = network.scheduler;
    ProtocolConfig world = worldScenario.protocolConfig();
    GroupConfig groupConfig =
        world.groupConfig().subgroup("wing", IntStream.range(0, size).boxed().toList());
    config = world.withGroupConfig(groupConfig);
    scenario = worldScenario.forSubgroup(groupConfig);
    checker = new InvariantChecker(scenario);
    scheduler.log(groupConfig.errorPrefix() + "at least " + groupConfig.minMembers());
  }

  /** Returns a sub-group for one in eight of the jobs with faults, and null for the others. */
  static @Nullable SimSubgroup draw(
      EnclosingJob job, SimNetwork network, JobScenario worldScenario) {
    return worldScenario.faults().isEmpty() || network.random.nextInt(8) > 0
        ? null
        : new SimSubgroup(
            job, network, worldScenario, 2 + network.random.nextInt(worldScenario.size() - 1));
  }

  /**
   * Returns a program that runs a worker in the world and, once that is admitted, a second one in
   * the sub-group.
   */
  SimProcess.Program runAlongside(SimWorker world, int port) {
    SimProcess process = world.process;
    return new SimProcess.Program() {
      @Override
      public void processEvents() {
        world.processEvents();
        if (world.isAdmitted()
            && process.machine < scenario.size()
            && !(complete || ended || leaving.contains(process))) {
          workers.computeIfAbsent(
              process,
              key ->
                  new SimWorker(
                      process, FIRST_PORT + port, scenario, config, checker, SimSubgroup.this));
        }
        SimWorker worker = workers.get(process);
        if (worker != null) {
          worker.processEvents();
        }
      }

      @Override
      public void tick() {
        processEvents();
      }

      @Override
      public void onKilled() {
        world.onKilled();
      }
    };
  }

  /**
   * Asks a process that is about to leave the world to leave the sub-group first, and returns
   * whether it has done so.
   */
  boolean requestDeparture(SimProcess process, @Nullable Fault how) {
    SimWorker worker = workers.get(process);
    if (leaving.add(process) && worker != null) {
      if (how != null) {
        worker.requestDeparture(how);
      }
      process.schedule(DEPARTURE_TIMEOUT_NS, () -> forceStop(worker));
    }
    return worker == null || worker.isStopped();
  }

  private void forceStop(SimWorker worker) {
    if (!worker.isStopped()) {
      mayStopEarly = true;
      scheduler.log("rank " + worker.process.machine + " stops waiting for its sub-group");
      worker.onKilled();
    }
  }

  /** Stops the sub-group worker of a process whose world worker has stopped. */
  void onWorldWorkerStopped(SimProcess process) {
    leaving.add(process);
    SimWorker worker = workers.get(process);
    if (worker != null && !worker.isStopped()) {
      worker.onKilled();
    }
  }

  private List<SimWorker> activeMembers() {
    return workers.values().stream().filter(SimWorker::isActiveMember).toList();
  }

  /** Checks the views that the coordinator has just stored. */
  void onViewsStored(ViewStore.Entry entry) {
    MembershipView before = newestView;
    MembershipView membershipView =
        entry.groups().stream().map(ViewStore.Entry::membershipView).findFirst().orElse(null);
    if (ended
        || Objects.equals(membershipView, before)
        || (membershipView == null && entry.partial())) {
      return;
    }
    if (membershipView == null || (before != null && membershipView.number() <= before.number())) {
      InvariantViolation.check(
          complete
              || !scenario.isElastic()
              || job.mayBeOver()
              || job.hasInjected(Fault.COORDINATOR_AMNESIA)
              || activeMembers().stream()
                  .noneMatch(
                      worker ->
                          !worker.isFinishing()
                              && requireNonNull(before).ranks().contains(worker.process.machine)),
          () -> "the coordinator ended a sub-group that had a living member");
      scheduler.log("the sub-group has ended");
      ended = true;
      mayStopEarly = true;
      scheduler.schedule(0, () -> List.copyOf(workers.keySet()).forEach(this::stopUnlessFinishing));
      return;
    }
    newestView = membershipView;
    scheduler.log(
        "the sub-group's view " + membershipView.number() + " is " + membershipView.ranks());
    List<SimWorker> kept =
        activeMembers().stream()
            .filter(worker -> membershipView.ranks().contains(worker.process.machine))
            .toList();
    InvariantViolation.check(
        !job.forbidsEviction() || complete || mayStopEarly || kept.size() == activeMembers().size(),
        () -> "a member was evicted from the sub-group, though it could have been redialled");
    mayStopEarly |= before != null && kept.isEmpty();
  }

  private void stopUnlessFinishing(SimProcess process) {
    SimWorker worker = requireNonNull(workers.get(process));
    if (!worker.isStopped() && !worker.isFinishing()) {
      worker.onKilled();
    }
  }

  @Override
  public void onResidualsLost() {
    lossless = false;
  }

  @Override
  public void onStopped(SimWorker worker, boolean finishedCleanly, @Nullable String error) {
    if (error != null) {
      scheduler.log("rank " + worker.process.machine + " fails in the sub-group: " + error);
      boolean late =
          (complete || job.hasInjected(Fault.COORDINATOR_AMNESIA))
              && error.matches(".*(cannot join|did not form).*");
      InvariantViolation.check(
          late || mayStopEarly || job.mayBeOver(),
          () -> "a worker failed in the sub-group for no good reason: " + error);
    }
    complete |= finishedCleanly;
    mayStopEarly |= !complete && newestView != null && activeMembers().isEmpty();
  }

  /** Checks at the job's end that no gradient of the sub-group was lost. */
  void checkConservation() {
    if (complete) {
      scheduler.log("the sub-group reached its end in view " + requireNonNull(newestView).number());
      checker.checkConservation(lossless && job.forbidsResidualLoss());
    }
  }
}
