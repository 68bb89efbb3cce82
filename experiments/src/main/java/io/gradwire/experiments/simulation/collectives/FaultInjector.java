package io.gradwire.experiments.simulation.collectives;

import io.gradwire.experiments.simulation.collectives.JobScenario.Fault;
import io.gradwire.experiments.simulation.world.SimNetwork;
import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.experiments.simulation.world.SimScheduler;
import io.gradwire.experiments.simulation.world.SimSocket;
import java.util.ArrayDeque;
import java.util.List;
import java.util.Queue;
import java.util.SplittableRandom;
import java.util.function.BiPredicate;

/**
 * Injects a scenario's faults into a simulated job. Many of them come in the middle of the view
 * change that the previous fault caused.
 */
final class FaultInjector {
  private final SimJob job;
  private final SimNetwork network;
  private final JobScenario scenario;
  private final SimScheduler scheduler;
  private final SplittableRandom random;
  private final Queue<Fault> remaining;
  private int latestTimer;

  /**
   * The earliest time for the next black hole. A link whose redials also fail cannot recover within
   * the peer timeout.
   */
  private long linksRecoveredNs;

  FaultInjector(SimJob job, SimNetwork network, JobScenario scenario) {
    this.scenario = scenario;
    this.job = job;
    this.network = network;
    scheduler = network.scheduler;
    random = network.random;
    remaining = new ArrayDeque<>(scenario.faults());
  }

  /** Called just before the coordinator announces a view. */
  void onViewIssued(int view) {
    if (view == 1) {
      injectWithin(faultIntervalNs());
    } else if (random.nextBoolean()) {
      injectWithin(3 * scenario.latencyNs());
    }
  }

  private long faultIntervalNs() {
    return scenario.rounds()
        * (scenario.computeNs() + scenario.latencyNs())
        / Math.max(1, scenario.faults().size());
  }

  private void injectWithin(long timeNs) {
    int timer = ++latestTimer;
    scheduler.schedule(
        random.nextLong(timeNs),
        () -> {
          if (timer == latestTimer && !remaining.isEmpty()) {
            inject(remaining.remove());
            injectWithin(random.nextInt(4) == 0 ? scenario.latencyNs() : faultIntervalNs());
          }
        });
  }

  /** A random duration for a fault, which may be shorter or longer than the peer timeout. */
  private long randomDurationNs() {
    return random.nextLong(3 * JobScenario.PEER_TIMEOUT_NS);
  }

  private void inject(Fault fault) {
    List<SimWorker> running = job.runningWorkers();
    if (running.isEmpty() || (fault == Fault.BLACK_HOLE && scheduler.nowNs() < linksRecoveredNs)) {
      return;
    }
    if (fault == Fault.BLACK_HOLE || fault == Fault.CUT) {
      linksRecoveredNs = scheduler.nowNs() + JobScenario.PEER_TIMEOUT_NS;
    }
    SimWorker victim = running.get(random.nextInt(running.size()));
    if (running.stream().noneMatch(other -> other != victim && other.isActiveMember())
        && random.nextInt(4) > 0) {
      // Postpone the fault. Losing the last member ends the job, after which there is nothing to
      // check.
      remaining.add(fault);
      return;
    }
    SimProcess process = victim.process;
    scheduler.log(fault + " at rank " + process.machine);
    job.recordFault(fault, process.machine);
    switch (fault) {
      case CRASH -> {
        boolean midSend = random.nextInt(3) > 0;
        process.crashAfter(
            midSend ? 1 + random.nextInt(Math.max(1, running.size() - 2)) : random.nextInt(12),
            midSend);
      }
      case VANISH -> process.kill(true);
      case FREEZE -> {
        process.freeze();
        scheduler.schedule(randomDurationNs(), process::unfreeze);
      }
      case LEAVE, CLOSE -> victim.requestDeparture(fault);
      case CUT -> resetConnections(process);
      case BLACK_HOLE ->
          process.sockets().stream()
              .filter(
                  socket ->
                      socket.isOpen() && socket.remoteMachine() != scenario.coordinatorMachine())
              .limit(1)
              .forEach(SimSocket::blackHole);
      case PARTITION -> {
        int side = random.nextInt();
        blockPaths((from, to) -> ((side >> from) & 1) != ((side >> to) & 1));
      }
      case ONE_WAY -> {
        int others = random.nextBoolean() ? -1 : random.nextInt();
        boolean blocksInbound = random.nextBoolean();
        blockPaths(
            (from, to) ->
                (blocksInbound ? to : from) == process.machine
                    && ((others >> (blocksInbound ? from : to)) & 1) == 1);
      }
      case COORDINATOR_RESTART, COORDINATOR_AMNESIA ->
          job.crashCoordinator(fault == Fault.COORDINATOR_AMNESIA);
    }
  }

  private void resetConnections(SimProcess process) {
    // A worker behind NAT that loses all its connections at once is indistinguishable from a dead
    // one.
    boolean all = random.nextBoolean() && scenario.behindNat().isEmpty();
    List<SimSocket> open = process.sockets().stream().filter(SimSocket::isOpen).toList();
    if (!open.isEmpty()) {
      (all ? open : List.of(open.get(random.nextInt(open.size())))).forEach(SimSocket::reset);
    }
  }

  private void blockPaths(BiPredicate<Integer, Integer> path) {
    long durationNs = randomDurationNs();
    int machines = scenario.size() + 1;
    for (int pair = 0; pair < machines * machines; pair++) {
      int from = pair / machines;
      int to = pair % machines;
      if (path.test(from, to)) {
        network.adjustBlockCount(from, to, 1);
        scheduler.schedule(durationNs, () -> network.adjustBlockCount(from, to, -1));
      }
    }
  }
}
