package io.gradwire.experiments.simulation.collectives;

import static java.util.Objects.requireNonNull;

import io.gradwire.experiments.simulation.world.SimFault;
import io.gradwire.experiments.simulation.world.SimNetwork;
import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.internal.membership.Coordinator;
import io.gradwire.internal.membership.CoordinatorAcceptor;
import io.gradwire.internal.membership.CoordinatorDirectory;
import io.gradwire.internal.membership.ViewStore;
import java.util.Optional;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * A coordinator that does not move: in rank 0, or in a process that restarts from its view file.
 */
final class SimSingleCoordinator implements SimCoordination, ViewStore {
  private final SimNetwork network;
  private final CollectivesScenario scenario;
  private final SimGroupFaultHistory faults;
  private final SimGroupChecker world;
  private final ViewListener listener;
  private @Nullable SimProcess host;
  private @Nullable Coordinator coordinator;
  private @Nullable Entry viewFile;
  private boolean shutDown;

  SimSingleCoordinator(
      SimNetwork network,
      CollectivesScenario scenario,
      SimGroupFaultHistory faults,
      SimGroupChecker world,
      ViewListener listener) {
    this.network = network;
    this.scenario = scenario;
    this.faults = faults;
    this.world = world;
    this.listener = listener;
  }

  @Override
  public void start() {
    if (!scenario.embedded()) {
      network.scheduler.schedule(network.randomLatencyNs(), this::startProcess);
    }
  }

  private void startProcess() {
    if (shutDown) {
      return;
    }
    SimProcess process = new SimProcess(network, scenario.size(), Coordinator.TICK_NS);
    Coordinator started = Coordinator.standalone(this);
    if (world.view() != null) {
      started.stopFormingGroups();
    }
    process.start(
        new SimProcess.Program() {
          @Override
          public void processEvents() {}

          @Override
          public void tick() {
            started.tick();
          }

          @Override
          public void onKilled() {
            faults.anyProcessKilled = true;
            network.scheduler.schedule(
                network.random.nextLong(2 * SimNetwork.PEER_TIMEOUT_NS),
                SimSingleCoordinator.this::startProcess);
          }
        });
    serve(started, process);
  }

  private void serve(Coordinator started, SimProcess process) {
    coordinator = started;
    host = process;
    network.listen(
        world.config.coordinators().get(0),
        process,
        new CoordinatorAcceptor(started, "job", Runnable::run, null));
  }

  @Override
  public CoordinatorDirectory startInWorker(SimProcess process, int port) {
    if (scenario.embedded() && process.machine == 0 && coordinator == null) {
      serve(Coordinator.embedded(world.config.groupConfig(), this), process);
    }
    return CoordinatorDirectory.withoutNode(world.config.coordinators());
  }

  @Override
  public void run(SimProcess process, boolean tick) {
    if (tick && process == host) {
      requireNonNull(coordinator).tick();
    }
  }

  @Override
  public SimProcess process() {
    return requireNonNull(host);
  }

  @Override
  public void onFault(SimFault fault) {
    if (fault == SimFault.SERVICE_AMNESIA) {
      process().kill(false);
      viewFile = null;
    }
  }

  @Override
  public void onWorkerStopped(SimProcess process, Runnable restart) {
    if (process != host) {
      process.exit();
      restart.run();
    }
  }

  @Override
  public void shutDown() {
    shutDown = true;
    Stream.ofNullable(host).forEach(SimProcess::exit);
  }

  @Override
  public Optional<Entry> read() {
    return Optional.ofNullable(viewFile);
  }

  @Override
  public void write(Entry entry) {
    if (process().isAlive()) {
      viewFile = entry;
      if (world.view() == null) {
        // A second group would start the job from scratch, which this simulation does not test.
        network.scheduler.schedule(0, requireNonNull(coordinator)::stopFormingGroups);
      }
      listener.onStored(entry);
    }
  }
}
