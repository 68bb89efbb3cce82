package io.gradwire.testkit.internal.server;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.server.internal.serve.Service;
import io.gradwire.server.internal.state.Roll;
import io.gradwire.testkit.internal.server.Scenario.Fault;
import io.gradwire.testkit.internal.world.Fabric;
import io.gradwire.testkit.internal.world.Host;
import io.gradwire.testkit.internal.world.Timeline;
import io.gradwire.testkit.internal.world.Violation;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.function.BooleanSupplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** One simulated job. It starts the servers and clients, restarts those that die, and runs the final check. */
final class Cluster {
  /** Enough for each server and each client to have its own machine. */
  static final int MACHINES = 24;

  /** The time for a dial that gets no response, plus the longest backoff after it. */
  static final long REDIAL_NS = Scenario.PEER_TIMEOUT_NS * 8 / 5;

  /** A job that runs this long has hung. It is far beyond every deadline but the call timeout. */
  private static final long HANG_NS = 4 * Scenario.ABSENCE_NS;

  /** A server that restarts within this time must not drop any member. */
  private static final long QUICK_NS = Scenario.PEER_TIMEOUT_NS / 5;

  private interface Role {
    Client play(Cluster cluster, Host host, int rank);
  }

  final Scenario scenario;
  final Judge judge;
  final Marshal marshal;
  private final Fabric fabric;
  private final Timeline timeline;
  private final SplittableRandom random;
  private final List<Disk> disks;
  private final Server[] servers;
  private final List<Client> clients = new ArrayList<>();
  private @Nullable Restorer firstRestorer;
  private int pendingStarts;
  private int restarts;
  private boolean opened;
  private boolean atWork = true;
  private boolean over;
  private boolean strayed;
  private boolean tooFew;

  /** Until this time, the last fault of a link or a server may keep clients from connecting. */
  private long troubledNs = Long.MIN_VALUE;

  /** A worker that starts before this time may be dropped because of an earlier fault. */
  private long shakyNs = Long.MIN_VALUE;

  /** The fault that the job cannot survive, if one was injected. */
  private @Nullable Fault doom;

  private int doomed = -1;

  Cluster(Fabric fabric, Scenario scenario) {
    this.fabric = fabric;
    this.scenario = scenario;
    timeline = fabric.timeline;
    random = fabric.random;
    judge = new Judge(scenario);
    marshal = new Marshal(scenario, timeline);
    disks = Stream.generate(() -> new Disk(scenario.longLog())).limit(scenario.servers()).toList();
    servers = new Server[scenario.servers()];
  }

  /** Runs the job. Returns null if it finished, or the legitimate reason why it could not. */
  @Nullable String run(List<Fault> faults) {
    IntStream.range(0, servers.length).forEach(this::startServer);
    if (scenario.restores()) {
      start(0, Restorer::new);
      start(0, Restorer::new);
    } else {
      startWorkers();
    }
    new Saboteur(this, fabric, faults).strikeSoon();
    watch();
    await(() -> pendingStarts == 0 && clients.stream().noneMatch(Client::isBusy));
    atWork = false;
    if (doom == null && opened) {
      audit();
    }
    over = true;
    clients.forEach(Client::close);
    Stream.of(servers).forEach(server -> server.host.exit());
    fabric.comeToRest(2 * HANG_NS);
    if (doom != null) {
      return doom == Fault.SERVER_LOST ? "a server never came back" : "a server lost its disk";
    }
    return tooFew ? "too few workers were there to start" : null;
  }

  private void await(BooleanSupplier done) {
    while (!done.getAsBoolean()) {
      for (int i = 0; i < 8; i++) {
        timeline.step();
      }
      Violation.unless(
          timeline.nowNs() < HANG_NS,
          () -> "a hang: " + clients.stream().filter(Client::isBusy).toList());
    }
  }

  private void watch() {
    List<Worker> running =
        busyWorkers().stream().filter(worker -> worker.host.isRunning()).toList();
    if (doom == null && !running.isEmpty() && running.stream().allMatch(Client::isInCall)) {
      marshal.allWait(running);
    } else {
      marshal.moved();
    }
    if (atWork) {
      timeline.after(Service.TICK_NS, this::watch);
    }
  }

  private void audit() {
    // Wait first, since a dead worker's last push may still be applied.
    long endNs = timeline.nowNs();
    await(() -> timeline.nowNs() > Math.max(endNs, troubledNs) + 2 * Scenario.PEER_TIMEOUT_NS);
    timeline.note("the final check begins");
    clients.stream().filter(Client::isParked).forEach(client -> client.after(0, client::pullLast));
    await(() -> clients.stream().noneMatch(client -> client.isBusy() || client.isParked()));
    Stream.of(servers).forEach(server -> server.host.kill(false));
    start(0, Auditor::new);
    await(() -> pendingStarts == 0 && clients.stream().noneMatch(Client::isBusy));
  }

  private void startServer(int index) {
    servers[index] =
        new Server(
            new Host(fabric, index, Service.TICK_NS), scenario, disks.get(index), this::restart);
  }

  private void restart(Server dead) {
    int index = dead.host.machine;
    disks.get(index).crash(random);
    if (index == doomed && doom == Fault.SERVER_LOST) {
      return;
    } else if (index == doomed) {
      disks.get(index).wipe();
    }
    long downNs = random.nextLong(random.nextInt(3) > 0 ? QUICK_NS : 3 * Scenario.PEER_TIMEOUT_NS);
    if (downNs < QUICK_NS && !dead.host.hasVanished()) {
      hiccup(downNs);
    } else {
      shakeAll(downNs);
    }
    timeline.after(
        downNs,
        () -> {
          if (!over) {
            timeline.note("server " + index + " is back");
            restarts += atWork ? 1 : 0;
            startServer(index);
          }
        });
  }

  /** Once both restoring clients are ready, the first stalls and the second takes over. */
  void restorerReady(Restorer restorer) {
    if (firstRestorer == null) {
      firstRestorer = restorer;
    } else {
      firstRestorer.restore(random.nextLong(scenario.spanNs()), () -> {});
      restorer.restore(0, this::startWorkers);
    }
  }

  private void startWorkers() {
    for (int i = 0; i < scenario.founders() + scenario.latecomers(); i++) {
      startWorker(
          random.nextLong(i < scenario.founders() ? 5 * scenario.latencyNs() : scenario.spanNs()));
    }
  }

  private void startWorker(long delayNs) {
    start(delayNs, scenario.replicas() ? Follower::new : Pusher::new);
  }

  private void start(long delayNs, Role role) {
    pendingStarts++;
    timeline.after(
        delayNs,
        () -> {
          pendingStarts--;
          if (doom != null) {
            return;
          }
          Host host = new Host(fabric, servers.length + clients.size(), Service.TICK_NS);
          Client client = role.play(this, host, clients.size());
          clients.add(client);
          client.note(
              "starts as a "
                  + client.getClass().getSimpleName()
                  + " on machine "
                  + host.machine);
          if (client instanceof Worker worker && timeline.nowNs() < shakyNs) {
            shake(worker);
          }
          host.start(client);
          client.after(0, client::start);
        });
  }

  /** Called when a worker has opened the tensor on every server. */
  void opened() {
    if (!opened && random.nextBoolean()) {
      start(0, Reader::new);
    }
    opened = true;
  }

  void lost(Worker worker) {
    shake(worker);
    marshal.moved();
    if (atWork && (!opened || random.nextBoolean())) {
      startWorker(random.nextLong(Scenario.PEER_TIMEOUT_NS));
    }
  }

  void failed(Client client, Throwable cause) {
    String message = String.valueOf(cause.getMessage());
    boolean forgotten = scenario.rows() < Roll.MAX_ROWS && message.contains("cannot tell whether");
    boolean alone = scenario.insists() && message.contains("workers, and has only");
    boolean missing = doom == Fault.SERVER_AMNESIA && cause instanceof IllegalArgumentException;
    // If all pushers are newcomers, the server cannot tell which one joined at the wrong moment.
    boolean disputed =
        cause instanceof MismatchException
            && strayed
            && client instanceof Worker worker
            && !worker.place.isVeteran();
    Violation.unless(
        missing
            || disputed
            || (cause instanceof GroupLostException && (doom != null || forgotten || alone)),
        () -> client + " failed although no fault explains it: " + Violation.describe(cause));
    judge.membersMayDiffer();
    tooFew |= alone;
  }

  /** Records that a fault may legitimately get this worker dropped. */
  void shake(Worker worker) {
    worker.place.shake();
    judge.membersMayDiffer();
  }

  /** Records that a worker that has just joined makes a different call from the members. */
  void strays(Worker worker) {
    strayed = true;
    shake(worker);
  }

  /** Records that a server is unreachable for this long, so that any worker may be dropped. */
  void shakeAll(long spellNs) {
    trouble(spellNs + REDIAL_NS);
    shakyNs = troubledNs;
    marshal.shakeAll();
    judge.membersMayDiffer();
  }

  /** Records a short fault, which must not get a member dropped unless it overlaps another fault. */
  void hiccup(long spellNs) {
    if (timeline.nowNs() < troubledNs) {
      shakeAll(spellNs);
    } else {
      trouble(spellNs + Scenario.PEER_TIMEOUT_NS / 2);
    }
  }

  private void trouble(long spellNs) {
    troubledNs = Math.max(troubledNs, timeline.nowNs() + spellNs);
    marshal.excuseFor(spellNs);
  }

  /** Injects a fault that the job cannot survive. It is skipped while a client has not opened the tensor yet, since that client could legitimately create a new one. */
  void doom(Host server, Fault fault) {
    if (doom == null
        && server.isAlive()
        && clients.stream().allMatch(client -> client.hasOpened() || !client.isBusy())) {
      doom = fault;
      doomed = server.machine;
      shakeAll(0);
      server.kill(random.nextBoolean());
    }
  }

  Host server(int index) {
    return servers[index].host;
  }

  List<Worker> busyWorkers() {
    return clients.stream()
        .filter(client -> client instanceof Worker && client.isBusy())
        .map(Worker.class::cast)
        .toList();
  }

  /** Whether no fault has ever affected a worker, and none has affected a link or a server since the given time. */
  boolean isCalmSince(long sinceNs) {
    return judge.isWhole() && troubledNs < sinceNs;
  }

  boolean isAtWork() {
    return atWork;
  }

  int restarts() {
    return restarts;
  }
}
