package io.gradwire.experiments.simulation.server;

import static io.gradwire.experiments.simulation.world.SimScenario.oneOf;

import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.experiments.simulation.world.FaultInjector;
import io.gradwire.experiments.simulation.world.SimFault;
import io.gradwire.experiments.simulation.world.SimJob;
import io.gradwire.experiments.simulation.world.SimNetwork;
import io.gradwire.experiments.simulation.world.SimScenario;
import io.gradwire.experiments.simulation.world.SimScheduler;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.server.internal.client.ServerClientConfig;
import io.gradwire.server.internal.config.ConsistencyMode;
import io.gradwire.server.internal.config.UpdateRuleSpec;
import io.gradwire.server.internal.state.ClientTable;
import java.util.EnumSet;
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
 */
public record ServerScenario(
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
    List<SimFault> faults)
    implements SimScenario {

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

  private static final List<SimFault> SURVIVABLE_FAULTS =
      List.copyOf(
          EnumSet.complementOf(
              EnumSet.of(
                  SimFault.LEAVE,
                  SimFault.PARTITION,
                  SimFault.SERVICE_LOST,
                  SimFault.SERVICE_AMNESIA)));

  public static ServerScenario draw(SplittableRandom random) {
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

  private static List<SimFault> drawFaults(SplittableRandom random) {
    List<SimFault> kinds =
        switch (random.nextInt(10)) {
          case 0, 1 -> List.of(SimFault.CUT, SimFault.LAG, SimFault.SERVICE_CRASH);
          case 2 -> List.of(SimFault.SERVICE_CRASH, SimFault.SERVICE_VANISH);
          case 3, 4 -> List.of(SimFault.CRASH, SimFault.VANISH, SimFault.FREEZE, SimFault.CLOSE);
          case 5 ->
              Stream.concat(
                      SURVIVABLE_FAULTS.stream(),
                      Stream.of(SimFault.SERVICE_LOST, SimFault.SERVICE_AMNESIA))
                  .toList();
          default -> SURVIVABLE_FAULTS;
        };
    return SimScenario.drawFaults(kinds, random);
  }

  @Override
  public int machines() {
    return SimServerJob.MACHINES;
  }

  @Override
  public long drawFaultIntervalNs(SplittableRandom random) {
    return switch (random.nextInt(5)) {
      case 0 -> 6 * latencyNs;
      case 1 -> 2 * SimNetwork.PEER_TIMEOUT_NS;
      default -> trainingTimeNs() / 2;
    };
  }

  @Override
  public SimJob createJob(SimNetwork network, FaultInjector faults) {
    return new SimServerJob(network, this, faults);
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
        SimNetwork.PEER_TIMEOUT_NS,
        JOIN_TIMEOUT_NS,
        100 * JOIN_TIMEOUT_NS,
        KERNELS);
  }
}
