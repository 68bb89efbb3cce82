package io.gradwire.experiments.simulation.server;

import io.gradwire.experiments.simulation.server.ServerScenario.Fault;
import io.gradwire.experiments.simulation.world.SimNetwork;
import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.experiments.simulation.world.SimScheduler;
import io.gradwire.experiments.simulation.world.SimSocket;
import java.util.ArrayDeque;
import java.util.List;
import java.util.Queue;
import java.util.SplittableRandom;

/**
 * Injects a scenario's faults into a {@link SimServerCluster}, many of them while the job is still
 * recovering from the previous one.
 */
final class ServerFaultInjector {
  private final SimServerCluster cluster;
  private final ServerScenario scenario;
  private final SimNetwork network;
  private final SimScheduler scheduler;
  private final SplittableRandom random;
  private final Queue<Fault> remainingFaults;

  ServerFaultInjector(SimServerCluster cluster, SimNetwork network, List<Fault> faults) {
    this.cluster = cluster;
    this.network = network;
    scenario = cluster.scenario;
    scheduler = network.scheduler;
    random = network.random;
    remainingFaults = new ArrayDeque<>(faults);
  }

  void scheduleNextFault() {
    long withinNs =
        switch (random.nextInt(5)) {
          case 0 -> 6 * scenario.latencyNs();
          case 1 -> 2 * ServerScenario.PEER_TIMEOUT_NS;
          default -> scenario.trainingTimeNs() / 2;
        };
    scheduler.schedule(
        random.nextLong(withinNs),
        () -> {
          List<SimServerWorker> workers = cluster.busyWorkers();
          if (!remainingFaults.isEmpty() && cluster.isTraining()) {
            if (!workers.isEmpty()) {
              inject(
                  remainingFaults.remove(),
                  ServerScenario.oneOf(workers, random),
                  cluster.server(random.nextInt(scenario.servers())));
            }
            scheduleNextFault();
          }
        });
  }

  /** A random duration, which may be shorter or longer than the peer timeout. */
  private long randomDurationNs() {
    return random.nextLong(3 * ServerScenario.PEER_TIMEOUT_NS);
  }

  private void inject(Fault fault, SimServerWorker worker, SimProcess server) {
    scheduler.log(fault + " at " + worker + " or server " + server.machine);
    SimProcess process = worker.process;
    List<SimSocket> open = process.sockets().stream().filter(SimSocket::isOpen).toList();
    List<SimSocket> toServer =
        open.stream().filter(socket -> socket.remoteMachine() == server.machine).toList();
    switch (fault) {
      case SERVER_CRASH -> {
        server.crashAfter(random.nextInt(12), random.nextBoolean());
        scheduler.schedule(ServerScenario.PEER_TIMEOUT_NS / 2, () -> server.kill(false));
      }
      case SERVER_VANISH -> server.kill(true);
      case SERVER_FREEZE -> cluster.allowAllDrops(freeze(server));
      case SERVER_LOST, SERVER_AMNESIA -> cluster.injectFatalFault(server, fault);
      case CRASH -> process.crashAfter(random.nextInt(2 * scenario.servers() + 1), false);
      case VANISH -> process.kill(true);
      case FREEZE -> {
        cluster.allowDrop(worker);
        scheduler.schedule(
            freeze(process), () -> cluster.livenessChecker.allowStall(SimServerCluster.REDIAL_NS));
      }
      case CLOSE -> {
        cluster.allowDrop(worker);
        worker.schedule(0, worker::close);
      }
      case CUT -> {
        cluster.recordShortFault(0);
        (random.nextBoolean() ? open : toServer).forEach(SimSocket::reset);
      }
      case LAG -> {
        long durationNs = randomDurationNs() / 8;
        cluster.recordShortFault(durationNs);
        block(process, server, durationNs);
        block(server, process, durationNs);
      }
      case BLACK_HOLE -> {
        cluster.allowDrop(worker);
        cluster.livenessChecker.allowStall(SimServerCluster.REDIAL_NS);
        toServer.forEach(SimSocket::blackHole);
      }
      case PARTITION -> partition(worker, server);
    }
  }

  private long freeze(SimProcess process) {
    long durationNs = randomDurationNs();
    process.freeze();
    cluster.livenessChecker.recordProgress();
    scheduler.schedule(durationNs, process::unfreeze);
    return durationNs;
  }

  private void partition(SimServerWorker worker, SimProcess chosen) {
    long durationNs = randomDurationNs();
    int direction = random.nextInt(3);
    cluster.allowDrop(worker);
    cluster.livenessChecker.allowStall(durationNs + SimServerCluster.REDIAL_NS);
    for (int i = 0; i < scenario.servers(); i++) {
      if (i == chosen.machine || random.nextBoolean()) {
        block(worker.process, cluster.server(i), direction == 0 ? 0 : durationNs);
        block(cluster.server(i), worker.process, direction == 1 ? 0 : durationNs);
      }
    }
  }

  private void block(SimProcess from, SimProcess to, long durationNs) {
    network.adjustBlockCount(from.machine, to.machine, 1);
    scheduler.schedule(durationNs, () -> network.adjustBlockCount(from.machine, to.machine, -1));
  }
}
