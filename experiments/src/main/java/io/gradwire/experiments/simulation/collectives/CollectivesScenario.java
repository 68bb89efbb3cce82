package io.gradwire.experiments.simulation.collectives;

import io.gradwire.experiments.simulation.world.FaultInjector;
import io.gradwire.experiments.simulation.world.SimFault;
import io.gradwire.experiments.simulation.world.SimJob;
import io.gradwire.experiments.simulation.world.SimNetwork;
import io.gradwire.experiments.simulation.world.SimScenario;
import io.gradwire.experiments.simulation.world.SimScheduler;
import io.gradwire.internal.membership.AgreedGroupSettings;
import io.gradwire.internal.membership.ProtocolConfig;
import io.gradwire.internal.settings.HostPort;
import java.util.ArrayList;
import java.util.EnumSet;
import java.util.List;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.stream.IntStream;

/**
 * The job of collectives and the faults that a seed determines.
 *
 * @param initialWorkers how many workers start at once; the rest start later
 * @param subgroupSize how many of the first ranks also form a sub-group, or 0
 * @param coordinators how many separate coordinators there are; with none, the job begins with its
 *     coordinator in rank 0
 * @param fixedPorts whether a restarted worker listens on the same port as before
 * @param behindNat the ranks that refuse every dial; if there are several, the job has a relay
 */
public record CollectivesScenario(
    int size,
    int minMembers,
    int initialWorkers,
    int subgroupSize,
    int coordinators,
    int rounds,
    SimWorkerCallMix workload,
    int window,
    long latencyNs,
    long computeNs,
    boolean fixedPorts,
    List<Integer> behindNat,
    List<SimFault> faults)
    implements SimScenario {
  static final long JOIN_TIMEOUT_NS = 15_000 * SimScheduler.MS;

  private static final Set<SimFault> WORKER_FAULTS =
      EnumSet.of(
          SimFault.CRASH,
          SimFault.VANISH,
          SimFault.FREEZE,
          SimFault.LEAVE,
          SimFault.CLOSE,
          SimFault.CUT,
          SimFault.BLACK_HOLE,
          SimFault.PARTITION,
          SimFault.UNREACHABLE);

  public static CollectivesScenario draw(SplittableRandom random) {
    return draw(random.nextInt(8) == 0 ? 2 : 3 + random.nextInt(3), random);
  }

  public static CollectivesScenario draw(int size, SplittableRandom random) {
    int minMembers = random.nextInt(10) == 0 ? size : 1 + random.nextInt(size - 1);
    int coordinators = SimScenario.oneOf(List.of(0, 0, 0, 1, 1, 1, 1, 3), random);
    List<SimFault> all = new ArrayList<>(WORKER_FAULTS);
    if (coordinators == 1) {
      all.addAll(List.of(SimFault.SERVICE_CRASH, SimFault.SERVICE_AMNESIA));
    } else if (coordinators > 1) {
      all.addAll(List.of(SimFault.SERVICE_CRASH, SimFault.SERVICE_VANISH, SimFault.SERVICE_FREEZE));
    }
    List<SimFault> kinds =
        switch (random.nextInt(8)) {
          case 0 -> List.of(SimFault.CUT, SimFault.BLACK_HOLE);
          case 1 -> List.of(SimFault.LEAVE, SimFault.CUT);
          case 2, 3 -> List.of(SimFault.CRASH);
          default -> all;
        };
    return new CollectivesScenario(
        size,
        minMembers,
        random.nextInt(12) == 0 ? minMembers : size,
        random.nextInt(8) == 0 ? 2 + random.nextInt(size - 1) : 0,
        coordinators,
        10 + random.nextInt(30),
        SimWorkerCallMix.draw(size, random),
        1 + random.nextInt(12),
        random.nextLong(1, 40) * SimScheduler.MS,
        random.nextLong(1, 200) * SimScheduler.MS,
        random.nextInt(4) == 0,
        random.nextInt(6) == 0 ? randomRanks(size, random) : List.of(),
        SimScenario.drawFaults(kinds, random));
  }

  private static List<Integer> randomRanks(int size, SplittableRandom random) {
    return IntStream.range(0, size).filter(rank -> random.nextBoolean()).boxed().toList();
  }

  @Override
  public int machines() {
    return size + coordinators;
  }

  /** The interval that spreads the faults over the job. */
  long usualFaultIntervalNs() {
    return rounds * (computeNs + latencyNs) / faults.size();
  }

  @Override
  public long drawFaultIntervalNs(SplittableRandom random) {
    return random.nextInt(4) == 0 ? latencyNs : usualFaultIntervalNs();
  }

  @Override
  public SimJob createJob(SimNetwork network, FaultInjector faults) {
    return new SimCollectivesJob(network, this, faults);
  }

  public boolean isElastic() {
    return minMembers < size;
  }

  /** Whether the job begins with its coordinator in rank 0. */
  public boolean embedded() {
    return coordinators == 0;
  }

  /** Whether the coordinator is elected, among the workers or among separate processes. */
  public boolean elects() {
    return embedded() ? isElastic() : coordinators > 1;
  }

  /** A worker's machine number is its rank, and the separate coordinators' come after those. */
  ProtocolConfig protocolConfig() {
    IntStream machines = embedded() ? IntStream.of(0) : IntStream.range(size, machines());
    ProtocolConfig.Placement inWorkers =
        isElastic() ? ProtocolConfig.Placement.MEMBERS : ProtocolConfig.Placement.RANK_ZERO;
    return new ProtocolConfig(
        new AgreedGroupSettings(size, minMembers),
        machines.mapToObj(machine -> new HostPort("m" + machine, 1)).toList(),
        embedded() ? inWorkers : ProtocolConfig.Placement.NAMED,
        SimNetwork.PEER_TIMEOUT_NS,
        JOIN_TIMEOUT_NS,
        "");
  }
}
