package io.gradwire.experiments.simulation.collectives;

import io.gradwire.experiments.simulation.world.SimNetwork;
import io.gradwire.experiments.simulation.world.SimScheduler;
import io.gradwire.internal.membership.GroupConfig;
import io.gradwire.internal.membership.ProtocolConfig;
import io.gradwire.internal.settings.HostPort;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * The job and the faults that a seed determines.
 *
 * @param initialWorkers how many workers start at once; the rest start later
 * @param embedded whether the coordinator runs inside rank 0
 * @param window how many unconsumed messages a connection accepts
 * @param fixedPorts whether a restarted worker listens on the same port as before
 * @param behindNat the ranks that refuse every dial; if there are several, the job has a relay
 */
record JobScenario(
    int size,
    int minMembers,
    int initialWorkers,
    boolean embedded,
    int rounds,
    SimWorkload workload,
    int window,
    long latencyNs,
    long computeNs,
    boolean fixedPorts,
    List<Integer> behindNat,
    List<Fault> faults) {
  static final long PEER_TIMEOUT_NS = SimNetwork.PEER_TIMEOUT_NS;
  static final long JOIN_TIMEOUT_NS = 15_000 * SimScheduler.MS;

  /** The kinds of fault. */
  enum Fault {
    /** A process dies within its next few messages. */
    CRASH,
    /** A machine disappears without closing its connections. */
    VANISH,
    FREEZE,
    LEAVE,
    /** A worker closes while the others train. */
    CLOSE,
    /** Connections are reset. */
    CUT,
    /** One connection silently stops carrying bytes. */
    BLACK_HOLE,
    /** The machines split into two sides. */
    PARTITION,
    /** One machine cannot receive from, or cannot send to, some of the others. */
    ONE_WAY,
    COORDINATOR_RESTART,
    /** The coordinator restarts without its view file. */
    COORDINATOR_AMNESIA
  }

  static JobScenario draw(SplittableRandom random) {
    int size = random.nextInt(8) == 0 ? 2 : 3 + random.nextInt(3);
    int minMembers = random.nextInt(10) == 0 ? size : 1 + random.nextInt(size - 1);
    List<Fault> kinds =
        switch (random.nextInt(8)) {
          case 0 -> List.of(Fault.CUT, Fault.BLACK_HOLE);
          case 1 -> List.of(Fault.LEAVE, Fault.CUT);
          case 2, 3 -> List.of(Fault.CRASH);
          default -> List.of(Fault.values());
        };
    List<Fault> faults =
        Stream.generate(() -> kinds.get(random.nextInt(kinds.size())))
            .limit(1 + random.nextInt(6))
            .toList();

    return new JobScenario(
        size,
        minMembers,
        random.nextInt(12) == 0 ? minMembers : size,
        random.nextInt(5) == 0,
        10 + random.nextInt(30),
        SimWorkload.draw(random),
        1 + random.nextInt(12),
        random.nextLong(1, 40) * SimScheduler.MS,
        random.nextLong(1, 200) * SimScheduler.MS,
        random.nextInt(4) == 0,
        random.nextInt(6) == 0 ? randomRanks(size, random) : List.of(),
        faults);
  }

  private static List<Integer> randomRanks(int size, SplittableRandom random) {
    return IntStream.range(0, size).filter(rank -> random.nextBoolean()).boxed().toList();
  }

  JobScenario withoutFaults() {
    return new JobScenario(
        size,
        minMembers,
        initialWorkers,
        embedded,
        rounds,
        workload,
        window,
        latencyNs,
        computeNs,
        fixedPorts,
        behindNat,
        List.of());
  }

  /**
   * The scenario of a sub-group of the first ranks. It has fewer rounds, so that it tends to finish
   * before the world does.
   */
  JobScenario forSubgroup(GroupConfig group) {
    return new JobScenario(
        group.size(),
        group.minMembers(),
        initialWorkers,
        embedded,
        rounds * 3 / 4,
        workload,
        window,
        latencyNs,
        computeNs,
        fixedPorts,
        behindNat,
        faults);
  }

  /**
   * Whether the workers use a reducer with no shared model, so that the library sends no weights to
   * joiners.
   */
  boolean hasPlainReducer() {
    return !workload.isLocal() && rounds % 4 == 0;
  }

  boolean isElastic() {
    return minMembers < size;
  }

  /** The number of the coordinator's machine. A worker's machine number is its rank. */
  int coordinatorMachine() {
    return embedded ? 0 : size;
  }

  ProtocolConfig protocolConfig() {
    return new ProtocolConfig(
        new GroupConfig(size, minMembers),
        new HostPort("m" + coordinatorMachine(), 1),
        embedded,
        PEER_TIMEOUT_NS,
        JOIN_TIMEOUT_NS,
        "");
  }
}
