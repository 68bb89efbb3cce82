package io.gradwire.experiments.simulation.server;

import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.experiments.simulation.world.SimNetwork;
import io.gradwire.experiments.simulation.world.SimScheduler;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.server.internal.client.ServerClientConfig;
import io.gradwire.server.internal.config.ConsistencyMode;
import io.gradwire.server.internal.config.UpdateRuleSpec;
import io.gradwire.server.internal.state.ClientTable;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * The settings and faults of one simulated job, drawn from a seed.
 *
 * @param initialMembers how many workers start together
 * @param requiresAllInitialMembers whether training starts only with that many, even after the peer
 *     timeout
 * @param joiners how many workers start during or after the others' training
 * @param replicas whether the workers are {@link SimSyncReplica replicas}, which need every round
 * @param restores whether the job starts with {@link SimRestoreClient a restore}
 * @param large whether a range takes several messages, and the delta log holds few rounds
 * @param steps how many pushes each worker makes
 * @param barrierInterval the number of pushes between barriers, or between a replica's blobs
 * @param maxClientRows how many disconnected clients a server remembers
 * @param recordsPerSnapshot how many log records trigger a snapshot
 * @param window how many unconsumed messages a connection holds
 */
record ServerScenario(
    int servers,
    int initialMembers,
    boolean requiresAllInitialMembers,
    int joiners,
    ConsistencyMode consistency,
    UpdateRuleSpec rule,
    String pushes,
    String pulls,
    boolean replicas,
    boolean restores,
    boolean large,
    int steps,
    int barrierInterval,
    int maxClientRows,
    int recordsPerSnapshot,
    int window,
    long latencyNs,
    long computeNs,
    List<Fault> faults) {
  static final long PEER_TIMEOUT_NS = SimNetwork.PEER_TIMEOUT_NS;

  /** The join timeout, which is longer than all of a schedule's faults in a row. */
  static final long JOIN_TIMEOUT_NS = 30_000 * SimScheduler.MS;

  static final KernelChoice KERNELS = new KernelChoice("scalar", 1);

  private static final List<String> CONSISTENCIES =
      List.of("sync", "sync", "sync", "sync", "ssp:1", "ssp:2", "ssp:3", "async");
  private static final List<String> RULES =
      List.of("sum", "sum", "mean", "sgd", "momentum", "momentum:nesterov=true", "adam");
  private static final List<String> CODECS =
      List.of(
          "none",
          "none",
          "topk:density=0.05",
          "topk:density=0.1,bits=4,warmup=4",
          "int8",
          "sign",
          "bf16");

  /** The faults that the simulation can inject. */
  enum Fault {
    /** A server dies within its next few messages and writes, and is restarted. */
    SERVER_CRASH,
    /** A server's machine dies, which leaves its connections open, and is restarted. */
    SERVER_VANISH,
    SERVER_FREEZE,
    /** A server never comes back. */
    SERVER_LOST,
    /** A server comes back with an empty disk. */
    SERVER_AMNESIA,
    /** A worker dies within its next few messages. */
    CRASH,
    VANISH,
    FREEZE,
    /** A worker closes the tensor, even in the middle of a call. */
    CLOSE,
    /** Connections are reset. */
    CUT,
    /** A path delays its bytes for less than half the peer timeout. */
    LAG,
    /** One connection silently stops carrying bytes. */
    BLACK_HOLE,
    /** A worker and some of its servers cannot reach each other, in one direction or both. */
    PARTITION;

    boolean isFatal() {
      return this == SERVER_LOST || this == SERVER_AMNESIA;
    }
  }

  static ServerScenario draw(SplittableRandom random) {
    ConsistencyMode consistency = ConsistencyMode.parse(oneOf(CONSISTENCIES, random));
    boolean replicas = consistency.isSync() && random.nextInt(5) < 2;
    String rule = replicas ? "mean" : oneOf(RULES, random);
    boolean large = random.nextInt(60) == 0;
    // With any other codec, a large tensor's delta log would hold many rounds.
    List<String> codecs = large ? List.of("none", "bf16") : CODECS;
    boolean dgc = !large && rule.matches("mean|sgd") && random.nextInt(3) == 0;
    return new ServerScenario(
        1 + random.nextInt(large ? 2 : 3),
        1 + random.nextInt(large ? 3 : 4),
        random.nextInt(4) == 0,
        random.nextInt(3),
        consistency,
        UpdateRuleSpec.parse(rule),
        dgc ? "dgc:density=0.05,momentum=0.9" : oneOf(codecs, random),
        oneOf(codecs, random),
        replicas,
        random.nextInt(10) == 0,
        large,
        4 + random.nextInt(11),
        random.nextBoolean() ? 2 + random.nextInt(5) : Integer.MAX_VALUE,
        random.nextInt(12) == 0 ? 1 : ClientTable.MAX_ROWS,
        2 + random.nextInt(30),
        1 + random.nextInt(6),
        random.nextLong(1, 20) * SimScheduler.MS,
        random.nextLong(1, 200) * SimScheduler.MS,
        drawFaults(random));
  }

  private static List<Fault> drawFaults(SplittableRandom random) {
    List<Fault> kinds =
        switch (random.nextInt(10)) {
          case 0, 1 -> List.of(Fault.CUT, Fault.LAG, Fault.SERVER_CRASH);
          case 2 -> List.of(Fault.SERVER_CRASH, Fault.SERVER_VANISH);
          case 3, 4 -> List.of(Fault.CRASH, Fault.VANISH, Fault.FREEZE, Fault.CLOSE);
          case 5 -> List.of(Fault.values());
          default -> Stream.of(Fault.values()).filter(fault -> !fault.isFatal()).toList();
        };
    return Stream.generate(() -> oneOf(kinds, random)).limit(1 + random.nextInt(6)).toList();
  }

  static <T> T oneOf(List<T> choices, SplittableRandom random) {
    return choices.get(random.nextInt(choices.size()));
  }

  /** Roughly how long a worker trains if no fault occurs. */
  long trainingTimeNs() {
    return steps * (computeNs + 2 * latencyNs);
  }

  /** A server runs on the machine with its index. */
  HostPort address(int server) {
    return new HostPort("m" + server, 1);
  }

  /** The call timeout is too long ever to expire, since no correct wait ends by it. */
  ServerClientConfig clientConfig(int rank) {
    return new ServerClientConfig(
        IntStream.range(0, servers).mapToObj(this::address).toList(),
        rank,
        PEER_TIMEOUT_NS,
        JOIN_TIMEOUT_NS,
        100 * JOIN_TIMEOUT_NS,
        KERNELS);
  }
}
