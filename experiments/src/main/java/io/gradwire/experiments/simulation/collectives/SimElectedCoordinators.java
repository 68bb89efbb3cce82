package io.gradwire.experiments.simulation.collectives;

import static io.gradwire.experiments.invariants.InvariantViolation.check;
import static java.util.Objects.requireNonNull;

import io.gradwire.experiments.invariants.InvariantViolation;
import io.gradwire.experiments.simulation.world.SimFault;
import io.gradwire.experiments.simulation.world.SimNetwork;
import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.internal.election.CoordinatorNode;
import io.gradwire.internal.election.CoordinatorNodeRunner;
import io.gradwire.internal.election.ViewJournal;
import io.gradwire.internal.election.WorkerNodeSettings;
import io.gradwire.internal.membership.Coordinator;
import io.gradwire.internal.membership.CoordinatorDirectory;
import io.gradwire.internal.membership.MembershipView;
import io.gradwire.internal.membership.NodeContact;
import io.gradwire.internal.membership.ViewStore;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.transport.internal.Transport;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * A coordinator that is elected among the workers, or among separate processes. It checks that all
 * nodes commit the same views, and that no second group forms beside one that goes on.
 */
final class SimElectedCoordinators implements SimCoordination, WorkerNodeSettings.LastVoters {
  /** A round and its redo may be under way when the old group is stopped. */
  private static final int ROUNDS_IN_FLIGHT = 2;

  private record JournalPosition(long journal, long index) {}

  private static final class Host {
    final SimProcess process;
    final long number;
    final CoordinatorNode node;

    /** What follows the exit of a process whose worker has stopped. */
    @Nullable Runnable afterExit;

    Host(SimProcess process, long number, CoordinatorNode node) {
      this.process = process;
      this.number = number;
      this.node = node;
    }
  }

  private final SimNetwork network;
  private final CollectivesScenario scenario;
  private final SimGroupFaultHistory faults;
  private final SimGroupChecker world;
  private final ViewListener listener;
  private final Map<SimProcess, Host> hosts = new LinkedHashMap<>();
  private final Map<JournalPosition, ViewStore.Entry> committed = new HashMap<>();
  private List<NodeContact> lastVotersFile = List.of();
  private @Nullable JournalPosition newest;
  private @Nullable SimProcess leader;
  private long roundsAtSecondGroup = -1;
  private boolean shutDown;

  SimElectedCoordinators(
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
    for (int machine = scenario.size(); machine < scenario.machines(); machine++) {
      scheduleStandalone(machine, network.randomLatencyNs());
    }
  }

  private void scheduleStandalone(int machine, long delayNs) {
    network.scheduler.schedule(delayNs, () -> startStandalone(machine));
  }

  private void startStandalone(int machine) {
    if (shutDown) {
      return;
    }
    SimProcess process = new SimProcess(network, machine, Coordinator.TICK_NS);
    HostPort address = new HostPort("m" + machine, 1);
    CoordinatorDirectory directory =
        new CoordinatorDirectory(
            world.config.coordinators(), false, process.newIncarnation(), address);
    CoordinatorNode node =
        CoordinatorNode.standalone(
            process, directory, SimNetwork.PEER_TIMEOUT_NS, observerIn(process));
    hosts.put(process, new Host(process, directory.ownNode(), node));
    network.listen(address, process, node.acceptor("job"));
    process.start(
        new SimProcess.Program() {
          @Override
          public void processEvents() {
            run(process, false);
          }

          @Override
          public void tick() {
            run(process, true);
          }

          @Override
          public void onKilled() {
            faults.anyProcessKilled = true;
            noteLostMajority(node);
            scheduleStandalone(machine, network.random.nextLong(2 * SimNetwork.PEER_TIMEOUT_NS));
          }
        });
  }

  @Override
  public CoordinatorDirectory startInWorker(SimProcess process, int port) {
    List<HostPort> configured = world.config.coordinators();
    if (!scenario.embedded()) {
      return CoordinatorDirectory.withoutNode(configured);
    }
    // A process can dial its own port even behind NAT, as a relay can.
    HostPort local = new HostPort("m" + process.machine, -port);
    CoordinatorDirectory directory =
        new CoordinatorDirectory(configured, true, process.newIncarnation(), local);
    HostPort home = configured.get(0);
    WorkerNodeSettings settings =
        new WorkerNodeSettings(
            world.config.groupConfig(), process.machine == 0 ? home : null, this, Set::of);
    CoordinatorNode node =
        CoordinatorNode.inWorker(
            process, directory, SimNetwork.PEER_TIMEOUT_NS, observerIn(process), settings);
    hosts.put(process, new Host(process, directory.ownNode(), node));
    if (scenario.behindNat().size() > 1) {
      network.registerAtRelay(directory.ownNode(), local);
    }
    if (process.machine == 0) {
      network.listen(home, process, node.acceptor("job"));
    }
    return directory;
  }

  @Override
  public Transport.Acceptor route(SimProcess process, Transport.Acceptor links) {
    Host host = hosts.get(process);
    Transport.Acceptor node = host == null ? links : host.node.acceptor("job");
    return (connection, hello) ->
        (CoordinatorNodeRunner.isForNode(hello) ? node : links).accepted(connection, hello);
  }

  @Override
  public void run(SimProcess process, boolean tick) {
    Host host = hosts.get(process);
    if (host == null || !process.isAlive()) {
      return;
    }
    if (!tick) {
      host.node.advance();
      return;
    }
    host.node.tick();
    host.node
        .coordinator()
        .filter(coordinator -> coordinator.viewNumber() > 0 || !scenario.embedded())
        .ifPresent(coordinator -> onCoordinating(process, coordinator));
    noteLostMajority(host.node);
    if (host.afterExit != null && !host.node.isNeeded()) {
      noteLostMajority(host.node);
      host.node.close();
      process.exit();
      afterExit(host);
    }
  }

  private void onCoordinating(SimProcess process, Coordinator coordinator) {
    if (process != leader) {
      network.scheduler.log("machine " + process.machine + " coordinates");
      leader = process;
    }
    if (world.view() != null && !scenario.embedded()) {
      coordinator.stopFormingGroups();
    }
  }

  /** Without most of its voters a journal is lost, and only separate coordinators can recover. */
  private void noteLostMajority(CoordinatorNode node) {
    List<NodeContact> voters = node.voters();
    long alive =
        hosts.values().stream()
            .filter(host -> host.process.isAlive())
            .filter(host -> voters.stream().anyMatch(voter -> voter.node() == host.number))
            .count();
    if (world.view() == null || !node.isVoter() || 2 * alive > voters.size()) {
      return;
    } else if (!scenario.embedded()) {
      faults.injected.add(SimFault.SERVICE_AMNESIA);
    }
    if (scenario.embedded() || !faults.forbidsEviction()) {
      world.allowEarlyStop("most of the voters were lost at once");
    }
  }

  private ViewJournal.Observer observerIn(SimProcess process) {
    return (journal, index, entry) -> {
      if (process.isAlive()) {
        onCommitted(process, new JournalPosition(journal, index), entry);
      }
    };
  }

  /** It runs inside MicroRaft, which would catch a violation, so the checks come just after. */
  private void onCommitted(SimProcess process, JournalPosition position, ViewStore.Entry entry) {
    ViewStore.Entry known = committed.putIfAbsent(position, entry);
    if (known != null && !known.equals(entry)) {
      network.scheduler.schedule(0, () -> check(false, "two nodes committed different views"));
    }
    JournalPosition before = newest;
    boolean sameJournal = before != null && before.journal == position.journal;
    if (known != null || (before != null && sameJournal && position.index < before.index)) {
      return;
    }
    MembershipView view = world.view();
    MembershipView next = entry.membershipView();
    boolean isSecondGroup =
        view != null
            && !next.members().isEmpty()
            && (view.members().isEmpty()
                || (scenario.embedded() && !sameJournal)
                || (next.number() == 1 && !next.equals(view)));
    if (isSecondGroup || roundsAtSecondGroup >= 0) {
      stopSecondGroup(process, isSecondGroup);
      return;
    }
    newest = position;
    try {
      listener.onStored(entry);
    } catch (InvariantViolation e) {
      network.scheduler.schedule(0, () -> check(false, "%s", e.getMessage()));
    }
  }

  /** It would start the job from scratch. All that matters is that the first does not go on. */
  private void stopSecondGroup(SimProcess process, boolean isItsView) {
    if (roundsAtSecondGroup < 0) {
      network.scheduler.log("a second group forms");
      roundsAtSecondGroup = world.rounds.rounds();
      world.allowEarlyStop("the job was started again");
    }
    if (isItsView) {
      process.kill(false);
    }
  }

  @Override
  public SimProcess process() {
    return leader != null ? leader : hosts.keySet().iterator().next();
  }

  @Override
  public void onWorkerStopped(SimProcess process, Runnable restart) {
    Host host = hosts.get(process);
    if (host == null) {
      process.exit();
      restartUnlessOver(restart);
      return;
    }
    host.afterExit = () -> restartUnlessOver(restart);
    host.node.retire();
    if (!process.isAlive()) {
      noteLostMajority(host.node);
      afterExit(host);
    }
  }

  private void restartUnlessOver(Runnable restart) {
    if (roundsAtSecondGroup < 0) {
      restart.run();
    }
  }

  private static void afterExit(Host host) {
    Runnable action = requireNonNull(host.afterExit);
    host.afterExit = null;
    action.run();
  }

  @Override
  public boolean hasLingeringWorkers() {
    for (Host host : hosts.values()) {
      if (host.afterExit != null && !host.process.isAlive()) {
        noteLostMajority(host.node);
        afterExit(host);
        return true;
      }
    }
    return hosts.values().stream().anyMatch(host -> host.afterExit != null);
  }

  @Override
  public void shutDown() {
    shutDown = true;
    hosts.keySet().forEach(SimProcess::exit);
    check(
        roundsAtSecondGroup < 0 || world.rounds.rounds() <= roundsAtSecondGroup + ROUNDS_IN_FLIGHT,
        "two groups went on");
  }

  @Override
  public List<NodeContact> read() {
    return lastVotersFile;
  }

  @Override
  public void write(List<NodeContact> voters) {
    lastVotersFile = voters;
  }
}
