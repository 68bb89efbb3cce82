package io.gradwire.experiments.simulation.server;

import static io.gradwire.experiments.invariants.InvariantViolation.check;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.experiments.invariants.InvariantViolation;
import io.gradwire.experiments.simulation.world.FaultInjector;
import io.gradwire.experiments.simulation.world.SimFault;
import io.gradwire.experiments.simulation.world.SimJob;
import io.gradwire.experiments.simulation.world.SimNetwork;
import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.experiments.simulation.world.SimScenario;
import io.gradwire.experiments.simulation.world.SimScheduler;
import io.gradwire.server.internal.handler.ServerStateMachine;
import io.gradwire.server.internal.state.ClientTable;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.function.BooleanSupplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * One simulated job. It starts the servers and clients, restarts those that die, and runs the final
 * check.
 */
final class SimServerJob implements SimJob {
  /** Enough for each server and each client to have its own machine. */
  static final int MACHINES = 24;

  /** The time for a dial that gets no response, plus the longest backoff after it. */
  private static final long REDIAL_NS = SimNetwork.PEER_TIMEOUT_NS * 8 / 5;

  /** A job that runs this long has hung. It is far beyond every deadline but the call timeout. */
  private static final long HANG_NS = 4 * ServerScenario.JOIN_TIMEOUT_NS;

  /** A server that restarts within this time must not drop any member. */
  private static final long QUICK_RESTART_NS = SimNetwork.PEER_TIMEOUT_NS / 5;

  private interface ClientFactory {
    SimServerClient create(SimServerJob job, SimProcess process, int rank);
  }

  final ServerScenario scenario;
  final SimPushedValueChecker valueChecker;
  final SimServerWaitChecker livenessChecker;
  private final SimNetwork network;
  private final FaultInjector faultInjector;
  private final SimScheduler scheduler;
  private final SplittableRandom random;
  private final List<SimServerDisk> disks;
  private final SimProcess[] servers;
  private final List<SimServerClient> clients = new ArrayList<>();
  private @Nullable SimRestoreClient firstRestorer;
  private int pendingStarts;
  private int restarts;
  private boolean opened;
  private boolean training = true;
  private boolean finished;
  private boolean hadMismatchedCall;
  private boolean tooFewWorkers;

  /** Until this time, the last fault of a link or a server may keep clients from connecting. */
  private long faultEndNs = Long.MIN_VALUE;

  /** A worker that starts before this time may be dropped because of an earlier fault. */
  private long dropsAllowedUntilNs = Long.MIN_VALUE;

  /** The fault that the job cannot survive, if one was injected. */
  private @Nullable SimFault fatalFault;

  private int fatalServerIndex = -1;

  SimServerJob(SimNetwork network, ServerScenario scenario, FaultInjector faultInjector) {
    this.network = network;
    this.faultInjector = faultInjector;
    this.scenario = scenario;
    scheduler = network.scheduler;
    random = network.random;
    valueChecker = new SimPushedValueChecker(scenario);
    livenessChecker = new SimServerWaitChecker(scenario, scheduler);
    disks =
        Stream.generate(() -> new SimServerDisk(scenario.recordsPerSnapshot()))
            .limit(scenario.servers())
            .toList();
    servers = new SimProcess[scenario.servers()];
  }

  @Override
  public @Nullable String run() {
    IntStream.range(0, servers.length).forEach(this::startServer);
    if (scenario.restores()) {
      start(0, SimRestoreClient::new);
      start(0, SimRestoreClient::new);
    } else {
      startWorkers();
    }
    faultInjector.injectWithin(scenario.drawFaultIntervalNs(random), this);
    checkLiveness();
    await(() -> pendingStarts == 0 && clients.stream().noneMatch(SimServerClient::isBusy));
    training = false;
    faultInjector.stop();
    if (fatalFault == null && opened) {
      runFinalCheck();
    }
    finished = true;
    clients.forEach(SimServerClient::close);
    Stream.of(servers).forEach(SimProcess::exit);
    network.drain(2 * HANG_NS);
    if (fatalFault != null) {
      return fatalFault == SimFault.SERVICE_LOST
          ? "a server never came back"
          : "a server lost its disk";
    }
    return tooFewWorkers ? "too few workers were there to start" : null;
  }

  private void await(BooleanSupplier done) {
    while (!done.getAsBoolean()) {
      for (int i = 0; i < 8; i++) {
        scheduler.step();
      }
      check(scheduler.nowNs() < HANG_NS, "a hang: %s", clients);
    }
  }

  private void checkLiveness() {
    List<SimServerWorker> running =
        busyWorkers().stream().filter(worker -> worker.process.isRunning()).toList();
    if (fatalFault == null
        && !running.isEmpty()
        && running.stream().allMatch(SimServerClient::isInCall)) {
      livenessChecker.checkNotStalled(running);
    } else {
      livenessChecker.recordProgress();
    }
    if (training) {
      scheduler.schedule(ServerStateMachine.TICK_NS, this::checkLiveness);
    }
  }

  private void runFinalCheck() {
    // Wait first, since a dead worker's last push may still be applied.
    long endNs = scheduler.nowNs();
    await(() -> scheduler.nowNs() > Math.max(endNs, faultEndNs) + 2 * SimNetwork.PEER_TIMEOUT_NS);
    scheduler.log("the final check begins");
    clients.stream()
        .filter(SimServerClient::isParked)
        .forEach(client -> client.schedule(0, client::pullLast));
    await(() -> clients.stream().noneMatch(client -> client.isBusy() || client.isParked()));
    Stream.of(servers).forEach(server -> server.kill(false));
    start(0, SimFinalCheckClient::new);
    await(() -> pendingStarts == 0 && clients.stream().noneMatch(SimServerClient::isBusy));
  }

  private void startServer(int index) {
    servers[index] =
        SimParameterServer.start(network, index, scenario, disks.get(index), this::restart);
  }

  private void restart(SimProcess dead) {
    int index = dead.machine;
    disks.get(index).crash(random);
    if (index == fatalServerIndex && fatalFault == SimFault.SERVICE_LOST) {
      return;
    } else if (index == fatalServerIndex) {
      disks.get(index).wipe();
    }
    long downNs =
        random.nextLong(random.nextInt(3) > 0 ? QUICK_RESTART_NS : 3 * SimNetwork.PEER_TIMEOUT_NS);
    if (downNs < QUICK_RESTART_NS && !dead.hasVanished()) {
      recordShortFault(downNs);
    } else {
      allowAllDrops(downNs);
    }
    scheduler.schedule(
        downNs,
        () -> {
          if (!finished) {
            scheduler.log("server " + index + " is back");
            restarts += training ? 1 : 0;
            startServer(index);
          }
        });
  }

  /** Once both restoring clients are ready, the first stalls and the second takes over. */
  void onRestorerReady(SimRestoreClient restorer) {
    if (firstRestorer == null) {
      firstRestorer = restorer;
    } else {
      firstRestorer.restore(random.nextLong(scenario.trainingTimeNs()), () -> {});
      restorer.restore(0, this::startWorkers);
    }
  }

  private void startWorkers() {
    for (int i = 0; i < scenario.initialMembers() + scenario.joiners(); i++) {
      startWorker(
          random.nextLong(
              i < scenario.initialMembers()
                  ? 5 * scenario.latencyNs()
                  : scenario.trainingTimeNs()));
    }
  }

  private void startWorker(long delayNs) {
    start(delayNs, scenario.replicas() ? SimSyncReplica::new : SimPushWorker::new);
  }

  private void start(long delayNs, ClientFactory factory) {
    pendingStarts++;
    scheduler.schedule(
        delayNs,
        () -> {
          pendingStarts--;
          if (fatalFault != null) {
            return;
          }
          SimProcess process =
              new SimProcess(network, servers.length + clients.size(), ServerStateMachine.TICK_NS);
          SimServerClient client = factory.create(this, process, clients.size());
          clients.add(client);
          client.log(
              "starts as a "
                  + client.getClass().getSimpleName()
                  + " on machine "
                  + process.machine);
          if (client instanceof SimServerWorker worker && scheduler.nowNs() < dropsAllowedUntilNs) {
            allowDrop(worker);
          }
          process.start(client);
          client.schedule(0, client::start);
        });
  }

  /** Called when a worker has opened the tensor on every server. */
  void onTensorOpened() {
    if (!opened && random.nextBoolean()) {
      start(0, SimPullClient::new);
    }
    opened = true;
  }

  void onWorkerDied(SimServerWorker worker) {
    allowDrop(worker);
    livenessChecker.recordProgress();
    if (training && (!opened || random.nextBoolean())) {
      startWorker(random.nextLong(SimNetwork.PEER_TIMEOUT_NS));
    }
  }

  void onClientFailed(SimServerClient client, Throwable cause) {
    String message = String.valueOf(cause.getMessage());
    boolean forgotten =
        scenario.maxClientRows() < ClientTable.MAX_ROWS && message.contains("cannot tell whether");
    boolean lackedWorkers =
        scenario.requiresAllInitialMembers() && message.contains("workers, and has only");
    boolean missing =
        fatalFault == SimFault.SERVICE_AMNESIA && cause instanceof IllegalArgumentException;
    // If all pushers are newcomers, the server cannot tell which one joined at the wrong moment.
    boolean disputed =
        cause instanceof MismatchException
            && hadMismatchedCall
            && client instanceof SimServerWorker worker
            && !worker.membership.isEstablished();
    check(
        missing
            || disputed
            || (cause instanceof GroupLostException
                && (fatalFault != null || forgotten || lackedWorkers)),
        "%s failed although no fault explains it: %s",
        client,
        InvariantViolation.describe(cause));
    valueChecker.allowDifferentMembers();
    tooFewWorkers |= lackedWorkers;
  }

  @Override
  public @Nullable FaultTarget chooseTarget(SimFault fault) {
    List<SimServerWorker> workers = busyWorkers();
    if (workers.isEmpty()) {
      return null;
    }
    SimProcess worker = SimScenario.oneOf(workers, random).process;
    int server = random.nextInt(servers.length);
    boolean all = fault == SimFault.CUT && random.nextBoolean();
    return new FaultTarget(
        worker,
        servers[server],
        worker.openSockets().stream()
            .filter(socket -> all || socket.remoteMachine() == server)
            .toList());
  }

  @Override
  public void onFault(SimFault fault, FaultTarget target, long durationNs) {
    SimServerWorker worker =
        (SimServerWorker) clients.get(target.worker().machine - servers.length);
    switch (fault) {
      case SERVICE_FREEZE -> allowAllDrops(durationNs);
      case SERVICE_LOST, SERVICE_AMNESIA -> injectFatalFault(target.service(), fault);
      case CUT -> recordShortFault(0);
      case LAG -> recordShortFault(durationNs);
      case CLOSE -> {
        allowDrop(worker);
        worker.schedule(0, worker::close);
      }
      case FREEZE -> {
        allowDrop(worker);
        livenessChecker.recordProgress();
        scheduler.schedule(durationNs, () -> livenessChecker.allowStall(REDIAL_NS));
      }
      case BLACK_HOLE, UNREACHABLE -> {
        allowDrop(worker);
        livenessChecker.allowStall(REDIAL_NS + (fault == SimFault.UNREACHABLE ? durationNs : 0));
      }
      // A death is recorded when it happens.
      default -> {}
    }
  }

  /** Records that a fault may legitimately get this worker dropped. */
  private void allowDrop(SimServerWorker worker) {
    worker.membership.allowDrop();
    valueChecker.allowDifferentMembers();
  }

  /** Records that a worker that has just joined makes a different call from the members. */
  void onMismatchedCall(SimServerWorker worker) {
    hadMismatchedCall = true;
    allowDrop(worker);
  }

  /** Records that a server is unreachable for this long, so that any worker may be dropped. */
  private void allowAllDrops(long durationNs) {
    recordFault(durationNs + REDIAL_NS);
    dropsAllowedUntilNs = faultEndNs;
    livenessChecker.allowAllDrops();
    valueChecker.allowDifferentMembers();
  }

  /**
   * Records a short fault, which must not get a member dropped unless it overlaps another fault.
   */
  private void recordShortFault(long durationNs) {
    if (scheduler.nowNs() < faultEndNs) {
      allowAllDrops(durationNs);
    } else {
      recordFault(durationNs + SimNetwork.PEER_TIMEOUT_NS / 2);
    }
  }

  private void recordFault(long durationNs) {
    faultEndNs = Math.max(faultEndNs, scheduler.nowNs() + durationNs);
    livenessChecker.allowStall(durationNs);
  }

  /**
   * Injects a fault that the job cannot survive. It is skipped while a client has not opened the
   * tensor yet, since that client could legitimately create a new one.
   */
  private void injectFatalFault(SimProcess server, SimFault fault) {
    if (fatalFault == null
        && server.isAlive()
        && clients.stream().allMatch(client -> client.hasOpened() || !client.isBusy())) {
      fatalFault = fault;
      fatalServerIndex = server.machine;
      allowAllDrops(0);
      server.kill(random.nextBoolean());
    }
  }

  private List<SimServerWorker> busyWorkers() {
    return clients.stream()
        .filter(client -> client instanceof SimServerWorker && client.isBusy())
        .map(SimServerWorker.class::cast)
        .toList();
  }

  /**
   * Whether no fault has ever affected a worker, and none has affected a link or a server since the
   * given time.
   */
  boolean isFaultFreeSince(long sinceNs) {
    return valueChecker.hasSameMembersEverywhere() && faultEndNs < sinceNs;
  }

  @Override
  public long workDone() {
    return valueChecker.acknowledgedCount();
  }

  @Override
  public long changes() {
    return restarts;
  }
}
