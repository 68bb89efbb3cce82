package io.gradwire.internal.settings;

import static io.gradwire.internal.settings.SettingKey.COORDINATOR;
import static io.gradwire.internal.settings.SettingKey.MASTER_ADDR;
import static io.gradwire.internal.settings.SettingKey.MASTER_PORT;
import static io.gradwire.internal.settings.SettingKey.RANK;
import static io.gradwire.internal.settings.SettingKey.WORLD_SIZE;

import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.function.Function;
import java.util.stream.Stream;
import org.slf4j.LoggerFactory;

/**
 * This process's placement as given by the variables of Open MPI, Slurm, Kubeflow or a Kubernetes
 * Indexed Job. A field that the launcher does not provide is empty.
 *
 * @param host the machine of rank 0
 * @param job an id that is the same in all ranks, and tells jobs on one machine apart
 * @param remedy how to pass a variable to every rank under this launcher, for error messages
 */
record LauncherEnvironment(
    String name,
    String rank,
    String size,
    String localRank,
    String host,
    String port,
    String job,
    String remedy) {
  static final String LOCAL_RANK = "LOCAL_RANK";

  private static final String SLURM = "Slurm";
  private static final String LOOPBACK = "127.0.0.1";
  private static final int DEFAULT_PORT = 29_400;

  /** The jobs' ports lie below Linux's ephemeral ports, and below gradwire's default ports. */
  private static final int FIRST_JOB_PORT = 20_000;

  private static final int JOB_PORTS = 9000;

  /**
   * How far to move from a port that torchrun holds. Not 1, since a second torchrun on a machine
   * usually gets the next port.
   */
  private static final int TORCHRUN_PORT_OFFSET = 1009;

  /**
   * Fills in {@code RANK}, {@code WORLD_SIZE}, {@code MASTER_ADDR}, {@code MASTER_PORT} and {@code
   * LOCAL_RANK} where they are not set. It never changes the program's {@code overrides}.
   */
  static void fillPlacement(Map<String, String> values, Map<SettingKey, String> overrides) {
    if (RANK.isSet(values)) {
      if (!overrides.containsKey(MASTER_ADDR)) {
        adaptToTorchrun(values);
      }
      return;
    }
    Optional<LauncherEnvironment> launcher = detect(values);
    if (launcher.isPresent()) {
      if (launcher.get().name.equals(SLURM)) {
        requireSrun(values);
      }
      launcher.get().fill(values);
    }
    if (!WORLD_SIZE.isSet(values)) {
      requireNoOtherRanks(values);
    }
  }

  /** A process that was meant to have peers must not train alone unnoticed. */
  private static void requireNoOtherRanks(Map<String, String> values) {
    for (String size : List.of("PMI_SIZE", "PET_NNODES")) {
      if (!values.getOrDefault(size, "1").equals("1")) {
        throw new IllegalArgumentException(
            String.format(
                Locale.ROOT,
                "%s is %s, but gradwire found no variable with this process's rank; set RANK,"
                    + " WORLD_SIZE, MASTER_ADDR and MASTER_PORT, or unset it to run alone",
                size,
                values.get(size)));
      }
    }
    String tasks = values.getOrDefault("SLURM_NTASKS", "1");
    if (!tasks.equals("1")) {
      LoggerFactory.getLogger(LauncherEnvironment.class)
          .warn(
              "Slurm has allocated {} tasks, but this process runs alone; start it with srun",
              tasks);
    }
  }

  /**
   * Returns the innermost launcher: mpirun often runs under Slurm, and Kubeflow creates Indexed
   * Jobs.
   */
  static Optional<LauncherEnvironment> detect(Map<String, String> values) {
    Function<String, String> lookup = key -> values.getOrDefault(key, "");
    return openMpi(lookup)
        .or(() -> slurm(lookup))
        .or(() -> kubeflow(lookup))
        .or(() -> indexedJob(lookup));
  }

  private static void adaptToTorchrun(Map<String, String> values) {
    String port = values.getOrDefault(MASTER_PORT.key(), "");
    if ("true".equalsIgnoreCase(values.get("TORCHELASTIC_USE_AGENT_STORE")) && !port.isEmpty()) {
      int torchrunPort = WorkerSettings.parsePort(port);
      int step =
          torchrunPort + TORCHRUN_PORT_OFFSET > HostPort.MAX_PORT
              ? -TORCHRUN_PORT_OFFSET
              : TORCHRUN_PORT_OFFSET;
      values.put(MASTER_PORT.key(), Integer.toString(torchrunPort + step));
    }
    // torchrun sets MASTER_ADDR to the host name even when all ranks are local. Loopback needs no
    // secret.
    if (values.containsKey("TORCHELASTIC_RUN_ID")
        && values.getOrDefault("LOCAL_WORLD_SIZE", "").equals(values.get("WORLD_SIZE"))
        && !SettingKey.BIND.isSet(values)) {
      values.replace(MASTER_ADDR.key(), LOOPBACK);
    }
  }

  private static Optional<LauncherEnvironment> openMpi(Function<String, String> lookup) {
    String size = lookup.apply("OMPI_COMM_WORLD_SIZE");
    return new LauncherEnvironment(
            "Open MPI",
            lookup.apply("OMPI_COMM_WORLD_RANK"),
            size,
            lookup.apply("OMPI_COMM_WORLD_LOCAL_RANK"),
            size.equals(lookup.apply("OMPI_COMM_WORLD_LOCAL_SIZE")) ? LOOPBACK : "",
            "",
            firstNonEmpty(lookup, "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"),
            "pass it with mpirun -x")
        .ifRankSet();
  }

  private static Optional<LauncherEnvironment> slurm(Function<String, String> lookup) {
    String rank = lookup.apply("SLURM_PROCID");
    String size = firstNonEmpty(lookup, "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS");
    String address = firstNonEmpty(lookup, MASTER_ADDR.key(), COORDINATOR.key());
    if (isBatchScript(lookup) && address.isEmpty()) {
      return Optional.empty();
    }
    String nodes = firstNonEmpty(lookup, "SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST");
    return new LauncherEnvironment(
            SLURM,
            rank,
            size,
            lookup.apply("SLURM_LOCALID"),
            lookup.apply("SLURM_STEP_NUM_NODES").equals("1") ? LOOPBACK : firstHost(nodes),
            "",
            lookup.apply("SLURM_JOB_ID") + lookup.apply("SLURM_STEP_ID").replaceFirst(".+", ".$0"),
            "export it before srun")
        .ifRankSet();
  }

  /** A batch script has the variables of Slurm's first task, although no other task is running. */
  private static boolean isBatchScript(Function<String, String> lookup) {
    return lookup.apply("SLURM_PROCID").equals("0")
        && firstNonEmpty(lookup, "SLURM_STEP_NODELIST", "SLURM_STEP_ID").isEmpty();
  }

  /** Whether a Slurm batch script started this process directly, without srun or mpirun. */
  static boolean lacksSrun(Map<String, String> values) {
    Function<String, String> lookup = key -> values.getOrDefault(key, "");
    return isBatchScript(lookup) && openMpi(lookup).isEmpty();
  }

  /** Without srun the other tasks never start, so fail instead of waiting for them. */
  private static void requireSrun(Map<String, String> values) {
    String tasks = values.getOrDefault("SLURM_NTASKS", "1");
    if (lacksSrun(values)
        && !tasks.equals("1")
        && tasks.equals(values.getOrDefault(WORLD_SIZE.key(), tasks))) {
      throw new IllegalArgumentException(
          "this process would be rank 0 of Slurm's "
              + tasks
              + " tasks, but the batch script started it alone; put srun before its command, or"
              + " set WORLD_SIZE=1 to run alone");
    }
  }

  /** Returns the first host of a Slurm node list such as {@code rack[2-3]n[001,007-015],login}. */
  private static String firstHost(String nodes) {
    return nodes.replaceAll("\\[(\\d+)[\\d,-]*+]", "$1").replaceFirst(",.*", "");
  }

  private static Optional<LauncherEnvironment> kubeflow(Function<String, String> lookup) {
    return new LauncherEnvironment(
            "Kubeflow",
            lookup.apply("PET_NODE_RANK"),
            // An elastic job gives "min:max"; take the maximum.
            lookup.apply("PET_NNODES").replaceFirst("^\\d+:", ""),
            "",
            lookup.apply("PET_MASTER_ADDR"),
            lookup.apply("PET_MASTER_PORT"),
            "",
            "add it to the container's env")
        .ifRankSet();
  }

  private static Optional<LauncherEnvironment> indexedJob(Function<String, String> lookup) {
    return new LauncherEnvironment(
            "a Kubernetes Indexed Job",
            lookup.apply("JOB_COMPLETION_INDEX"),
            "",
            "",
            "",
            "",
            "",
            "add it to the container's env")
        .ifRankSet();
  }

  private static String firstNonEmpty(Function<String, String> lookup, String... keys) {
    return Stream.of(keys).map(lookup).filter(value -> !value.isEmpty()).findFirst().orElse("");
  }

  private Optional<LauncherEnvironment> ifRankSet() {
    return rank.isEmpty() ? Optional.empty() : Optional.of(this);
  }

  private void fill(Map<String, String> values) {
    if (!rank.matches("\\d{1,9}") || !size.matches("\\d{0,9}")) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s gives the rank \"%s\" and the size \"%s\"; set RANK and WORLD_SIZE to whole"
                  + " numbers",
              name,
              rank,
              size));
    }
    values.putIfAbsent(LOCAL_RANK, localRank);
    String configuredSize = values.get(WORLD_SIZE.key());
    boolean isPartOfLargerJob =
        configuredSize == null ? size.equals("1") : !size.isEmpty() && !size.equals(configuredSize);
    if (isPartOfLargerJob && COORDINATOR.isSet(values)) {
      // Several launches make up this job, so only its coordinator knows which ranks are free.
      return;
    }
    values.put(RANK.key(), "1".equals(configuredSize) ? "0" : rank);
    fillRequired(values, WORLD_SIZE, size, "the number of workers (1 to run each alone)");
    boolean hasCoordinatorOrServers =
        COORDINATOR.isSet(values)
            || (SettingKey.SERVERS.isSet(values) && !MASTER_ADDR.isSet(values));
    if (!hasCoordinatorOrServers) {
      boolean alone = "1".equals(values.get(WORLD_SIZE.key()));
      fillRequired(values, MASTER_ADDR, alone ? LOOPBACK : host, "the host of rank 0");
      int defaultPort =
          job.isEmpty() ? DEFAULT_PORT : FIRST_JOB_PORT + Math.floorMod(job.hashCode(), JOB_PORTS);
      values.putIfAbsent(MASTER_PORT.key(), port.isEmpty() ? Integer.toString(defaultPort) : port);
    }
  }

  private void fillRequired(
      Map<String, String> values, SettingKey settingKey, String launcherValue, String meaning) {
    if (launcherValue.isEmpty() && !settingKey.isSet(values)) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "this is rank %s under %s, which does not give %s; set that to %s, and %s",
              rank,
              name,
              settingKey.key(),
              meaning,
              remedy));
    }
    values.putIfAbsent(settingKey.key(), launcherValue);
  }
}
