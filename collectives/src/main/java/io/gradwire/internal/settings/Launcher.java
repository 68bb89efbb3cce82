package io.gradwire.internal.settings;

import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.function.Function;
import java.util.stream.Stream;
import org.slf4j.LoggerFactory;

/**
 * This process's placement as given by the variables of Open MPI, Slurm, Kubeflow or a Kubernetes Indexed Job. A field that the launcher does not provide is empty.
 * @param host the machine of rank 0
 * @param job an id that is the same in all ranks, and tells jobs on one machine apart
 * @param remedy how to pass a variable to every rank under this launcher, for error messages
 */
record Launcher(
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
  private static final int USUAL_PORT = 29_400;

  /** The jobs' ports lie below Linux's ephemeral ports, and below gradwire's default ports. */
  private static final int FIRST_JOB_PORT = 20_000;

  private static final int JOB_PORTS = 9000;

  /** How far to move from a port that torchrun holds. Not 1, since a second torchrun on a machine usually gets the next port. */
  private static final int BESIDE_TORCHRUN = 1009;

  /** Fills in {@code RANK}, {@code WORLD_SIZE}, {@code MASTER_ADDR}, {@code MASTER_PORT} and {@code LOCAL_RANK} where they are not set. It never changes the program's {@code overrides}. */
  static void place(Map<String, String> values, Map<Variable, String> given) {
    if (values.containsKey(Variable.RANK.key())) {
      if (!given.containsKey(Variable.MASTER_ADDR)) {
        makeWayForTorchrun(values);
      }
      return;
    }
    Optional<Launcher> launcher = of(values);
    if (launcher.isPresent()) {
      if (launcher.get().name.equals(SLURM)) {
        requireSrun(values);
      }
      launcher.get().fill(values);
    }
    if (!values.containsKey(Variable.WORLD_SIZE.key())) {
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
                "%s is %s, but gradwire found no variable with this process's rank; set RANK, WORLD_SIZE,"
                    + " MASTER_ADDR and MASTER_PORT, or unset it to run alone",
                size,
                values.get(size)));
      }
    }
    String tasks = values.getOrDefault("SLURM_NTASKS", "1");
    if (!tasks.equals("1")) {
      LoggerFactory.getLogger(Launcher.class)
          .warn("Slurm has allocated {} tasks, but this process runs alone; start it with srun", tasks);
    }
  }

  /** Returns the innermost launcher: mpirun often runs under Slurm, and Kubeflow creates Indexed Jobs. */
  static Optional<Launcher> of(Map<String, String> values) {
    Function<String, String> get = key -> values.getOrDefault(key, "");
    return openMpi(get).or(() -> slurm(get)).or(() -> kubeflow(get)).or(() -> indexedJob(get));
  }

  private static void makeWayForTorchrun(Map<String, String> values) {
    String port = values.getOrDefault(Variable.MASTER_PORT.key(), "");
    if ("true".equalsIgnoreCase(values.get("TORCHELASTIC_USE_AGENT_STORE")) && !port.isEmpty()) {
      int taken = Settings.port(port);
      int step = taken + BESIDE_TORCHRUN > Endpoint.MAX_PORT ? -BESIDE_TORCHRUN : BESIDE_TORCHRUN;
      values.put(Variable.MASTER_PORT.key(), Integer.toString(taken + step));
    }
    // torchrun sets MASTER_ADDR to the host name even when all ranks are local. Loopback needs no
    // secret.
    if (values.containsKey("TORCHELASTIC_RUN_ID")
        && values.getOrDefault("LOCAL_WORLD_SIZE", "").equals(values.get("WORLD_SIZE"))
        && !values.containsKey(Variable.BIND.key())) {
      values.replace(Variable.MASTER_ADDR.key(), LOOPBACK);
    }
  }

  private static Optional<Launcher> openMpi(Function<String, String> get) {
    String size = get.apply("OMPI_COMM_WORLD_SIZE");
    return new Launcher(
            "Open MPI",
            get.apply("OMPI_COMM_WORLD_RANK"),
            size,
            get.apply("OMPI_COMM_WORLD_LOCAL_RANK"),
            size.equals(get.apply("OMPI_COMM_WORLD_LOCAL_SIZE")) ? LOOPBACK : "",
            "",
            first(get, "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"),
            "pass it with mpirun -x")
        .ifThere();
  }

  private static Optional<Launcher> slurm(Function<String, String> get) {
    String rank = get.apply("SLURM_PROCID");
    String size = first(get, "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS");
    String address = first(get, Variable.MASTER_ADDR.key(), Variable.COORDINATOR.key());
    if (isBatchScript(get) && address.isEmpty()) {
      return Optional.empty();
    }
    String nodes = first(get, "SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST");
    return new Launcher(
            SLURM,
            rank,
            size,
            get.apply("SLURM_LOCALID"),
            get.apply("SLURM_STEP_NUM_NODES").equals("1") ? LOOPBACK : firstHost(nodes),
            "",
            get.apply("SLURM_JOB_ID") + get.apply("SLURM_STEP_ID").replaceFirst(".+", ".$0"),
            "export it before srun")
        .ifThere();
  }

  /** A batch script has the variables of Slurm's first task, although no other task is running. */
  private static boolean isBatchScript(Function<String, String> get) {
    return get.apply("SLURM_PROCID").equals("0")
        && first(get, "SLURM_STEP_NODELIST", "SLURM_STEP_ID").isEmpty();
  }

  /** Whether a Slurm batch script started this process directly, without srun or mpirun. */
  static boolean lacksSrun(Map<String, String> values) {
    Function<String, String> get = key -> values.getOrDefault(key, "");
    return isBatchScript(get) && openMpi(get).isEmpty();
  }

  /** Without srun the other tasks never start, so fail instead of waiting for them. */
  private static void requireSrun(Map<String, String> values) {
    String tasks = values.getOrDefault("SLURM_NTASKS", "1");
    if (lacksSrun(values)
        && !tasks.equals("1")
        && tasks.equals(values.getOrDefault(Variable.WORLD_SIZE.key(), tasks))) {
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

  private static Optional<Launcher> kubeflow(Function<String, String> get) {
    return new Launcher(
            "Kubeflow",
            get.apply("PET_NODE_RANK"),
            // An elastic job gives "min:max"; take the maximum.
            get.apply("PET_NNODES").replaceFirst("^\\d+:", ""),
            "",
            get.apply("PET_MASTER_ADDR"),
            get.apply("PET_MASTER_PORT"),
            "",
            "add it to the container's env")
        .ifThere();
  }

  private static Optional<Launcher> indexedJob(Function<String, String> get) {
    return new Launcher(
            "a Kubernetes Indexed Job",
            get.apply("JOB_COMPLETION_INDEX"),
            "",
            "",
            "",
            "",
            "",
            "add it to the container's env")
        .ifThere();
  }

  private static String first(Function<String, String> get, String... keys) {
    return Stream.of(keys).map(get).filter(value -> !value.isEmpty()).findFirst().orElse("");
  }

  private Optional<Launcher> ifThere() {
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
    String wanted = values.get(Variable.WORLD_SIZE.key());
    boolean partOfMore =
        wanted == null ? size.equals("1") : !size.isEmpty() && !size.equals(wanted);
    if (partOfMore && values.containsKey(Variable.COORDINATOR.key())) {
      // Several launches make up this job, so only its coordinator knows which ranks are free.
      return;
    }
    values.put(Variable.RANK.key(), "1".equals(wanted) ? "0" : rank);
    require(values, Variable.WORLD_SIZE, size, "the number of workers (1 to run each alone)");
    boolean hasHub =
        values.containsKey(Variable.COORDINATOR.key())
            || (values.containsKey(Variable.SERVERS.key())
                && !values.containsKey(Variable.MASTER_ADDR.key()));
    if (!hasHub) {
      boolean alone = "1".equals(values.get(Variable.WORLD_SIZE.key()));
      require(values, Variable.MASTER_ADDR, alone ? LOOPBACK : host, "the host of rank 0");
      int usual =
          job.isEmpty() ? USUAL_PORT : FIRST_JOB_PORT + Math.floorMod(job.hashCode(), JOB_PORTS);
      values.putIfAbsent(
          Variable.MASTER_PORT.key(), port.isEmpty() ? Integer.toString(usual) : port);
    }
  }

  private void require(Map<String, String> values, Variable variable, String own, String meaning) {
    if (own.isEmpty() && !values.containsKey(variable.key())) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "this is rank %s under %s, which does not give %s; set that to %s, and %s",
              rank,
              name,
              variable.key(),
              meaning,
              remedy));
    }
    values.putIfAbsent(variable.key(), own);
  }
}
