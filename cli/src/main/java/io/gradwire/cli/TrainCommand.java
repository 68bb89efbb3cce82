package io.gradwire.cli;

import io.gradwire.Communicator;
import io.gradwire.GradwireException;
import io.gradwire.internal.group.Member;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.ShardingOptions;
import io.gradwire.workloads.internal.Optimizer;
import io.gradwire.workloads.internal.TrainingPlan;
import io.gradwire.workloads.internal.TrainingResult;
import io.gradwire.workloads.internal.TrainingRun;
import io.gradwire.workloads.internal.data.IdxFolder;
import io.gradwire.workloads.internal.data.Task;
import io.gradwire.workloads.internal.data.WordNet;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

@Command(
    name = "train",
    sortOptions = false,
    description = "Train a DL4J network on real data, and report its accuracy, bytes and time.")
final class TrainCommand implements Callable<Integer> {
  private static final int USUAL_DENSE_STEPS = 4;

  /** WordNet has more examples than this, so there is no need to load it in order to check. */
  private static final int SURELY_FITS = 50_000;

  private static final int MAX_COUNT = 1_000_000_000;

  /** Within the 30 s that Kubernetes and the clouds give between SIGTERM and SIGKILL. */
  private static final Duration TIME_TO_LEAVE = Duration.ofSeconds(20);

  /** The JVM's exit status after SIGTERM. */
  private static final int TERMINATED = 143;

  @Spec CommandSpec spec;
  @Mixin GroupOptions group;

  @Option(
      names = "--compression",
      paramLabel = "SPEC",
      description =
          "Of the gradients, such as none or dgc:density=0.001 (default: dgc; topk with adam;"
              + " int4:feedback=false if sharded).")
  @Nullable String compression;

  @Option(
      names = "--sharded",
      description =
          "Give each worker 1/N of the master weights and of the optimizer's state (ZeRO++).")
  boolean sharded;

  @Option(
      names = "--weights",
      paramLabel = "SPEC",
      description = "How sharded weights are gathered (default: int8).")
  @Nullable String weights;

  @Option(
      names = "--optimizer",
      paramLabel = "NAME",
      description = "nesterov or adam (default: nesterov).")
  String optimizer = "nesterov";

  @Option(names = "--model", paramLabel = "NAME", description = "The kind of network: mlp.")
  String model = "mlp";

  @Option(
      names = "--data",
      paramLabel = "DIR",
      description = "A folder of MNIST-style IDX files (default: WordNet's definitions).")
  @Nullable Path data;

  @Option(
      names = "--steps",
      paramLabel = "N",
      description = "Default: 800 on WordNet, 1200 on images.")
  @Nullable Integer steps;

  @Option(
      names = "--batch",
      paramLabel = "N",
      description = "Examples for each worker in a step (default: 64).")
  int batch = 64;

  @Option(
      names = "--lr",
      paramLabel = "X",
      description =
          "The first learning rate (default: 0.2 on WordNet, 0.03 on images; 0.001 with adam).")
  @Nullable Double rate;

  @Option(
      names = "--seed",
      paramLabel = "N",
      description = "Fixes the first weights and the order of examples (default: 1).")
  long seed = 1;

  @Option(
      names = "--validate",
      description = "Test on examples held out of the training set, as tuning should.")
  boolean validate;

  @Option(
      names = "--dense-steps",
      paramLabel = "N",
      description =
          "Dense steps to time afterwards, for the speed-up (default: 4, or 0 with --json).")
  @Nullable Integer denseSteps;

  @Option(
      names = "--checkpoint",
      paramLabel = "DIR",
      description = "Save the model and the residuals there, and resume from there.")
  @Nullable Path checkpoint;

  @Option(
      names = "--checkpoint-every",
      paramLabel = "N",
      description = "Steps between checkpoints; the last step makes one too (default: 100).")
  int checkpointEvery = 100;

  @Option(
      names = "--stop-at",
      paramLabel = "N",
      description = "End after this step, for a later run to go on from --checkpoint.")
  @Nullable Integer stopAt;

  @Option(names = "--json", description = "Print the report as one JSON object.")
  boolean json;

  private volatile boolean terminated;

  @Override
  public Integer call() throws InterruptedException {
    ReplicaOptions replica = replicaOptions();
    checkFlags();
    if (group.startsWorkers()) {
      // Here, so that a bad file or batch size is reported once and not by every worker.
      if (data != null || (long) batch * group.workerCount() > SURELY_FITS) {
        Task task = task();
        plan(replica, task).requireFit(task, group.workerCount());
      }
      return group.runInWorkers(spec);
    }
    Task task = task();
    TrainingPlan plan = plan(replica, task);
    try (Communicator world = group.join()) {
      Runtime.getRuntime().addShutdownHook(new Thread(() -> leave(world)));
      BooleanSupplier leads = () -> world.view().isLeader();
      TrainingResult result;
      try (Progress progress =
          new Progress(spec.commandLine().getErr(), TrainingRun.totalSteps(plan), leads, json)) {
        result = new TrainingRun(world, task, plan, progress).run();
      }
      if (leads.getAsBoolean()) {
        TrainingReport report = new TrainingReport(task, plan, Member.of(world).settings(), result);
        spec.commandLine().getOut().println(json ? report.asJson() : report.asText());
      }
      return result.weightsAgree() ? 0 : 1;
    } catch (IllegalStateException | GradwireException e) {
      if (terminated) {
        // That calls fail after leaving is no news.
        return TERMINATED;
      }
      throw e;
    }
  }

  /** On SIGTERM, between two steps. The trainer's next step then finds that it has left. */
  private void leave(Communicator world) {
    terminated = true;
    if (Member.of(world).isIntact()) {
      world.leave(TIME_TO_LEAVE);
      world.close();
    }
  }

  private Optimizer optimizer() {
    return switch (optimizer) {
      case "nesterov" -> Optimizer.NESTEROV;
      case "adam" -> Optimizer.ADAM;
      default ->
          throw new IllegalArgumentException(
              "--optimizer is \"" + optimizer + "\"; write nesterov or adam");
    };
  }

  private ReplicaOptions replicaOptions() {
    String usual = optimizer() == Optimizer.ADAM ? "topk" : "dgc";
    if (sharded) {
      ShardingOptions defaults = ShardingOptions.defaults();
      return ReplicaOptions.sharded(
          weights == null ? defaults.weights() : Checks.sharding(weights),
          compression == null ? defaults.gradients() : Checks.sharding(compression));
    }
    if (weights != null) {
      throw new IllegalArgumentException("--weights is for sharded weights; add --sharded");
    }
    return ReplicaOptions.of(Objects.requireNonNullElse(compression, usual));
  }

  private void checkFlags() {
    Checks.within("--checkpoint-every", checkpointEvery, 1, MAX_COUNT);
    Checks.within("--stop-at", Objects.requireNonNullElse(stopAt, 1), 1, MAX_COUNT);
    if (checkpoint != null) {
      requireWritable(checkpoint);
    }
    if (!model.equals("mlp")) {
      throw new IllegalArgumentException("--model is \"" + model + "\"; the only model is mlp");
    }
    if (rate != null && !(rate > 0 && Double.isFinite(rate))) {
      throw new IllegalArgumentException("--lr is " + rate + "; it must be a number above 0");
    }
    Checks.within("--batch", batch, 1, MAX_COUNT);
    Checks.within("--steps", Objects.requireNonNullElse(steps, 1), 1, MAX_COUNT);
    Checks.within("--dense-steps", Objects.requireNonNullElse(denseSteps, 0), 0, MAX_COUNT);
  }

  /** Now, and not when the first hundred steps would be lost. */
  private static void requireWritable(Path folder) {
    try {
      Files.delete(Files.createTempFile(Files.createDirectories(folder), "probe", ".tmp"));
    } catch (IOException e) {
      throw new IllegalArgumentException(
          "--checkpoint is "
              + folder
              + ", where no file can be made; give a folder that you may write to",
          e);
    }
  }

  private Task task() {
    Task task = data == null ? WordNet.load() : IdxFolder.load(data);
    return validate ? task.validating() : task;
  }

  private TrainingPlan plan(ReplicaOptions replica, Task task) {
    int usualDenseSteps =
        json || replica.compression().name().equals("none") ? 0 : USUAL_DENSE_STEPS;
    int allSteps = Objects.requireNonNullElse(steps, task.steps());
    return new TrainingPlan(
        replica,
        optimizer(),
        allSteps,
        batch,
        Objects.requireNonNullElse(rate, optimizer().usualRate(task)),
        seed,
        Objects.requireNonNullElse(denseSteps, usualDenseSteps),
        Math.min(allSteps, Objects.requireNonNullElse(stopAt, allSteps)),
        checkpoint,
        checkpointEvery);
  }
}
