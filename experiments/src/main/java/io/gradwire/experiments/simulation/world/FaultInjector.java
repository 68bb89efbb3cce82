package io.gradwire.experiments.simulation.world;

import java.util.ArrayDeque;
import java.util.List;
import java.util.Queue;
import java.util.SplittableRandom;

/**
 * Injects a scenario's faults into a simulated job, many of them while the job is still recovering
 * from the previous one.
 */
public final class FaultInjector {
  private static final long PEER_TIMEOUT_NS = SimNetwork.PEER_TIMEOUT_NS;

  private final SimNetwork network;
  private final SimScenario scenario;
  private final SimScheduler scheduler;
  private final SplittableRandom random;
  private final Queue<SimFault> remaining;
  private int latestTimer;

  public FaultInjector(SimNetwork network, SimScenario scenario, List<SimFault> faults) {
    this.network = network;
    this.scenario = scenario;
    scheduler = network.scheduler;
    random = network.random;
    remaining = new ArrayDeque<>(faults);
  }

  /** Schedules the next fault at a random time within this one, in place of any earlier plan. */
  public void injectWithin(long timeNs, SimJob job) {
    int timer = ++latestTimer;
    scheduler.schedule(
        random.nextLong(timeNs),
        () -> {
          if (timer == latestTimer && !remaining.isEmpty()) {
            inject(remaining.remove(), job);
            injectWithin(scenario.drawFaultIntervalNs(random), job);
          }
        });
  }

  public void stop() {
    remaining.clear();
  }

  private void inject(SimFault fault, SimJob job) {
    SimJob.FaultTarget target = job.chooseTarget(fault);
    if (target == null) {
      remaining.add(fault);
      return;
    }
    SimProcess worker = target.worker();
    SimProcess service = target.service();
    // Any fault but a lag may be shorter or longer than the peer timeout.
    long durationNs = random.nextLong(3 * PEER_TIMEOUT_NS) / (fault == SimFault.LAG ? 8 : 1);
    scheduler.log(fault + " at machine " + worker.machine + " or its service " + service.machine);
    job.onFault(fault, target, durationNs);
    switch (fault) {
      case CRASH -> worker.crashSoon();
      case VANISH -> worker.kill(true);
      case FREEZE -> worker.freeze(durationNs);
      case CUT -> target.sockets().forEach(SimSocket::reset);
      case BLACK_HOLE -> target.sockets().forEach(SimSocket::blackHole);
      case LAG -> blockBothWays(1 << worker.machine, 1 << service.machine, durationNs);
      case PARTITION -> {
        int side = random.nextInt();
        blockBothWays(side, ~side, durationNs);
      }
      case UNREACHABLE -> cutOff(worker, service, durationNs);
      case SERVICE_CRASH -> {
        service.crashSoon();
        scheduler.schedule(PEER_TIMEOUT_NS / 2, () -> service.kill(false));
      }
      case SERVICE_VANISH -> service.kill(true);
      case SERVICE_FREEZE -> service.freeze(durationNs);
      case LEAVE, CLOSE, SERVICE_LOST, SERVICE_AMNESIA -> {}
    }
  }

  private void cutOff(SimProcess worker, SimProcess service, long durationNs) {
    int some = random.nextInt();
    int others = SimScenario.oneOf(List.of(-1, some, some | (1 << service.machine)), random);
    int direction = random.nextInt(3);
    if (direction != 0) {
      network.block(1 << worker.machine, others, durationNs);
    }
    if (direction != 1) {
      network.block(others, 1 << worker.machine, durationNs);
    }
  }

  private void blockBothWays(int machines, int others, long durationNs) {
    network.block(machines, others, durationNs);
    network.block(others, machines, durationNs);
  }
}
