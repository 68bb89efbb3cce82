package io.gradwire.testkit.internal.server;

import io.gradwire.testkit.internal.server.Scenario.Fault;
import io.gradwire.testkit.internal.world.Fabric;
import io.gradwire.testkit.internal.world.Host;
import io.gradwire.testkit.internal.world.Socket;
import io.gradwire.testkit.internal.world.Timeline;
import java.util.ArrayDeque;
import java.util.List;
import java.util.Queue;
import java.util.SplittableRandom;

/** Injects a scenario's faults into a {@link Cluster}, many of them while the job is still recovering from the previous one. */
final class Saboteur {
  private final Cluster cluster;
  private final Scenario scenario;
  private final Fabric fabric;
  private final Timeline timeline;
  private final SplittableRandom random;
  private final Queue<Fault> left;

  Saboteur(Cluster cluster, Fabric fabric, List<Fault> faults) {
    this.cluster = cluster;
    this.fabric = fabric;
    scenario = cluster.scenario;
    timeline = fabric.timeline;
    random = fabric.random;
    left = new ArrayDeque<>(faults);
  }

  void strikeSoon() {
    long withinNs =
        switch (random.nextInt(5)) {
          case 0 -> 6 * scenario.latencyNs();
          case 1 -> 2 * Scenario.PEER_TIMEOUT_NS;
          default -> scenario.spanNs() / 2;
        };
    timeline.after(
        random.nextLong(withinNs),
        () -> {
          List<Worker> workers = cluster.busyWorkers();
          if (!left.isEmpty() && cluster.isAtWork()) {
            if (!workers.isEmpty()) {
              strike(
                  left.remove(),
                  Scenario.oneOf(workers, random),
                  cluster.server(random.nextInt(scenario.servers())));
            }
            strikeSoon();
          }
        });
  }

  /** A random duration, which may be shorter or longer than the peer timeout. */
  private long spellNs() {
    return random.nextLong(3 * Scenario.PEER_TIMEOUT_NS);
  }

  private void strike(Fault fault, Worker worker, Host server) {
    timeline.note(fault + " at " + worker + " or server " + server.machine);
    Host host = worker.host;
    List<Socket> open = host.sockets().stream().filter(Socket::isOpen).toList();
    List<Socket> one =
        open.stream().filter(socket -> socket.farMachine() == server.machine).toList();
    switch (fault) {
      case SERVER_CRASH -> {
        server.crashAfter(random.nextInt(12), random.nextBoolean());
        timeline.after(Scenario.PEER_TIMEOUT_NS / 2, () -> server.kill(false));
      }
      case SERVER_VANISH -> server.kill(true);
      case SERVER_FREEZE -> cluster.shakeAll(freeze(server));
      case SERVER_LOST, SERVER_AMNESIA -> cluster.doom(server, fault);
      case CRASH -> host.crashAfter(random.nextInt(2 * scenario.servers() + 1), false);
      case VANISH -> host.kill(true);
      case FREEZE -> {
        cluster.shake(worker);
        timeline.after(freeze(host), () -> cluster.marshal.excuseFor(Cluster.REDIAL_NS));
      }
      case CLOSE -> {
        cluster.shake(worker);
        worker.after(0, worker::close);
      }
      case CUT -> {
        cluster.hiccup(0);
        (random.nextBoolean() ? open : one).forEach(Socket::cut);
      }
      case LAG -> {
        long spellNs = spellNs() / 8;
        cluster.hiccup(spellNs);
        block(host, server, spellNs);
        block(server, host, spellNs);
      }
      case BLACK_HOLE -> {
        cluster.shake(worker);
        cluster.marshal.excuseFor(Cluster.REDIAL_NS);
        one.forEach(Socket::swallow);
      }
      case PARTITION -> partition(worker, server);
    }
  }

  private long freeze(Host host) {
    long spellNs = spellNs();
    host.freeze();
    cluster.marshal.moved();
    timeline.after(spellNs, host::thaw);
    return spellNs;
  }

  private void partition(Worker worker, Host chosen) {
    long spellNs = spellNs();
    int ways = random.nextInt(3);
    cluster.shake(worker);
    cluster.marshal.excuseFor(spellNs + Cluster.REDIAL_NS);
    for (int i = 0; i < scenario.servers(); i++) {
      if (i == chosen.machine || random.nextBoolean()) {
        block(worker.host, cluster.server(i), ways == 0 ? 0 : spellNs);
        block(cluster.server(i), worker.host, ways == 1 ? 0 : spellNs);
      }
    }
  }

  private void block(Host from, Host to, long spellNs) {
    fabric.block(from.machine, to.machine, 1);
    timeline.after(spellNs, () -> fabric.block(from.machine, to.machine, -1));
  }
}
