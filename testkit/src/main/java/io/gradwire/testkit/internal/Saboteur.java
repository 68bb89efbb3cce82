package io.gradwire.testkit.internal;

import io.gradwire.testkit.internal.Scenario.Fault;
import io.gradwire.testkit.internal.world.Fabric;
import io.gradwire.testkit.internal.world.Host;
import io.gradwire.testkit.internal.world.Socket;
import io.gradwire.testkit.internal.world.Timeline;
import java.util.ArrayDeque;
import java.util.List;
import java.util.Queue;
import java.util.SplittableRandom;
import java.util.function.BiPredicate;

/** Injects a scenario's faults into a simulated job. Many of them come in the middle of the view change that the previous fault caused. */
final class Saboteur {
  private final Cluster cluster;
  private final Fabric fabric;
  private final Scenario scenario;
  private final Timeline timeline;
  private final SplittableRandom random;
  private final Queue<Fault> left;
  private int turn;

  /** The earliest time for the next black hole. A link whose redials also fail cannot recover within the peer timeout. */
  private long linksMendedNs;

  Saboteur(Cluster cluster, Fabric fabric, Scenario scenario) {
    this.scenario = scenario;
    this.cluster = cluster;
    this.fabric = fabric;
    timeline = fabric.timeline;
    random = fabric.random;
    left = new ArrayDeque<>(scenario.faults());
  }

  /** Called just before the coordinator announces a view. */
  void viewIssued(int view) {
    if (view == 1) {
      strikeWithin(pauseNs());
    } else if (random.nextBoolean()) {
      strikeWithin(3 * scenario.latencyNs());
    }
  }

  private long pauseNs() {
    return scenario.rounds()
        * (scenario.computeNs() + scenario.latencyNs())
        / Math.max(1, scenario.faults().size());
  }

  private void strikeWithin(long timeNs) {
    int mine = ++turn;
    timeline.after(
        random.nextLong(timeNs),
        () -> {
          if (mine == turn && !left.isEmpty()) {
            strike(left.remove());
            strikeWithin(random.nextInt(4) == 0 ? scenario.latencyNs() : pauseNs());
          }
        });
  }

  /** A random duration for a fault, which may be shorter or longer than the peer timeout. */
  private long spellNs() {
    return random.nextLong(3 * Scenario.PEER_TIMEOUT_NS);
  }

  private void strike(Fault fault) {
    List<Trainee> running = cluster.running();
    if (running.isEmpty() || (fault == Fault.BLACK_HOLE && timeline.nowNs() < linksMendedNs)) {
      return;
    }
    if (fault == Fault.BLACK_HOLE || fault == Fault.CUT) {
      linksMendedNs = timeline.nowNs() + Scenario.PEER_TIMEOUT_NS;
    }
    Trainee victim = running.get(random.nextInt(running.size()));
    if (running.stream().noneMatch(other -> other != victim && other.isVeteran())
        && random.nextInt(4) > 0) {
      // Postpone the fault. Losing the last member ends the job, after which there is nothing to
      // check.
      left.add(fault);
      return;
    }
    Host host = victim.host;
    timeline.note(fault + " at rank " + host.machine);
    cluster.suffered(fault, host.machine);
    switch (fault) {
      case CRASH -> {
        boolean midSend = random.nextInt(3) > 0;
        host.crashAfter(
            midSend ? 1 + random.nextInt(Math.max(1, running.size() - 2)) : random.nextInt(12),
            midSend);
      }
      case VANISH -> host.kill(true);
      case FREEZE -> {
        host.freeze();
        timeline.after(spellNs(), host::thaw);
      }
      case LEAVE, CLOSE -> victim.quit(fault);
      case CUT -> cut(host);
      case BLACK_HOLE ->
          host.sockets().stream()
              .filter(
                  socket -> socket.isOpen() && socket.farMachine() != scenario.coordinatorMachine())
              .limit(1)
              .forEach(Socket::swallow);
      case PARTITION -> {
        int side = random.nextInt();
        block((from, to) -> ((side >> from) & 1) != ((side >> to) & 1));
      }
      case ONE_WAY -> {
        int others = random.nextBoolean() ? -1 : random.nextInt();
        boolean deaf = random.nextBoolean();
        block(
            (from, to) ->
                (deaf ? to : from) == host.machine && ((others >> (deaf ? from : to)) & 1) == 1);
      }
      case COORDINATOR_RESTART, COORDINATOR_AMNESIA ->
          cluster.crashCoordinator(fault == Fault.COORDINATOR_AMNESIA);
    }
  }

  private void cut(Host host) {
    // A worker behind NAT that loses all its connections at once is indistinguishable from a dead
    // one.
    boolean all = random.nextBoolean() && scenario.behindNat().isEmpty();
    List<Socket> open = host.sockets().stream().filter(Socket::isOpen).toList();
    if (!open.isEmpty()) {
      (all ? open : List.of(open.get(random.nextInt(open.size())))).forEach(Socket::cut);
    }
  }

  private void block(BiPredicate<Integer, Integer> path) {
    long spellNs = spellNs();
    int machines = scenario.size() + 1;
    for (int pair = 0; pair < machines * machines; pair++) {
      int from = pair / machines;
      int to = pair % machines;
      if (path.test(from, to)) {
        fabric.block(from, to, 1);
        timeline.after(spellNs, () -> fabric.block(from, to, -1));
      }
    }
  }
}
