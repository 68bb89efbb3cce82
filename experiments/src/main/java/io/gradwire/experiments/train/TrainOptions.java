package io.gradwire.experiments.train;

import static io.gradwire.cli.common.FlagChecks.badInput;
import static java.util.Objects.requireNonNullElse;

import io.gradwire.cli.common.FlagChecks;
import io.gradwire.cli.launch.ServerLaunchOptions;
import io.gradwire.experiments.data.ClassificationTask;
import io.gradwire.experiments.data.MnistFolderLoader;
import io.gradwire.experiments.data.WordNetDataset;
import io.gradwire.experiments.model.ClassificationWorkload;
import io.gradwire.experiments.train.run.OptimizerKind;
import io.gradwire.experiments.train.run.TrainingPlan;
import io.gradwire.experiments.train.run.TrainingWorkload;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.server.internal.config.ConsistencyMode;
import io.gradwire.server.internal.config.ServerCodecs;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.ShardingOptions;
import java.nio.file.Path;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import picocli.CommandLine.ParseResult;

/**
 * The flags that select the model, data and hyperparameters of {@code train}. They produce its
 * training plan.
 */
final class TrainOptions {
  private static final int DEFAULT_BATCH = 64;
  private static final double DEFAULT_ADAM_RATE = 0.001;
  private static final int DEFAULT_DENSE_STEPS = 4;

  /**
   * WordNet has more examples than this, so a smaller global batch fits without loading it to
   * check.
   */
  private static final int MIN_WORDNET_EXAMPLES = 50_000;

  private static final int MAX_COUNT = 1_000_000_000;

  @Mixin ServerLaunchOptions servers;

  @Option(
      names = "--compression",
      paramLabel = "SPEC",
      description =
          "The compression spec, such as none, dgc or local:every=10 (default: local; with servers"
              + " or stages dgc, or int4 with adam; int4:feedback=false if sharded; none for one"
              + " replica of lm).")
  @Nullable String compression;

  @Option(
      names = "--sharded",
      description =
          "Give each worker 1/N of the master weights and of the optimizer's state (ZeRO++).")
  boolean sharded;

  @Option(
      names = "--weights",
      paramLabel = "SPEC",
      description = "The compression for gathering sharded weights (default: int8).")
  @Nullable String weights;

  @Option(
      names = "--optimizer",
      paramLabel = "NAME",
      description = "nesterov or adam (default: nesterov; lm has only adam).")
  @Nullable String optimizer;

  @Option(
      names = "--model",
      paramLabel = "NAME",
      description =
          "mlp, a classifier in DL4J, or lm, a transformer over bytes in DJL (default: mlp).")
  String model = "mlp";

  @Option(
      names = "--data",
      paramLabel = "PATH",
      description =
          "For mlp a folder of MNIST-style IDX files, for lm any file (default: WordNet's"
              + " definitions).")
  @Nullable Path data;

  @Option(
      names = "--steps",
      paramLabel = "N",
      description = "Training steps (default: 800 on WordNet, 1200 on images; 512 for lm).")
  @Nullable Integer steps;

  @Option(
      names = "--batch",
      paramLabel = "N",
      description = "Examples for each replica in a step (default: 64; 16 for lm).")
  @Nullable Integer batch;

  @Option(
      names = "--lr",
      paramLabel = "X",
      description =
          "The initial learning rate (default: 0.2 on WordNet, 0.03 on images; 0.001 with adam).")
  @Nullable Double learningRate;

  @Option(
      names = "--seed",
      paramLabel = "N",
      description = "The seed for the initial weights and the example order (default: 1).")
  long seed = 1;

  @Option(
      names = "--validate",
      description = "Test on a validation split of the training set; use this when tuning.")
  boolean validate;

  @Option(
      names = "--dense-steps",
      paramLabel = "N",
      description =
          "Uncompressed steps to time after training, to compute the speed-up (default: 4, or 0"
              + " with --json or servers).")
  @Nullable Integer denseSteps;

  @Option(
      names = "--checkpoint",
      paramLabel = "DIR",
      description = "Save the model and the residuals in this folder, and resume from it.")
  @Nullable Path checkpoint;

  @Option(
      names = "--checkpoint-every",
      paramLabel = "N",
      description = "Steps between checkpoints; the last step makes one too (default: 100).")
  int checkpointEvery = 100;

  @Option(
      names = "--stop-at",
      paramLabel = "N",
      description = "Stop after this step; a later run can resume from --checkpoint.")
  @Nullable Integer stopAt;

  @Option(
      names = "--eval-every",
      paramLabel = "N",
      description =
          "Report the test accuracy, time and bytes at every Nth step and at the end. Copies of the"
              + " weights are scored after the run.")
  @Nullable Integer evalEvery;

  @Mixin LanguageModelOptions language;

  private void checkServers() {
    servers.check();
    if (!servers.areUsed()) {
      return;
    }
    if (sharded || language.stages > 1) {
      throw badInput(
          "%s splits the model among the workers, but with parameter servers each worker holds"
              + " all of it; leave out that flag or the servers",
          sharded ? "--sharded" : "--stages");
    }
    ServerCodecs.requireSupported(replicaOptions(1).compression());
  }

  /** Rejects flags that cannot work in a job with these settings. */
  void requireCompatible(WorkerSettings settings) {
    if (evalEvery != null
        && !ConsistencyMode.parse(settings.serverSettings().consistency()).isSync()) {
      throw new IllegalArgumentException(
          "--eval-every needs workers that take the same steps; leave it out, or use --consistency"
              + " sync");
    }
    if (evalEvery != null && settings.isElastic()) {
      throw new IllegalArgumentException(
          "--eval-every needs every worker's copies of the weights at the end, but this job may"
              + " lose workers; leave it out, or give --min-members "
              + settings.size());
    }
  }

  /**
   * Rejects a bad data file, or a plan that does not fit the data or the workers. Loads the data
   * only if the check needs it.
   */
  void validatePlan(int workers) {
    if (isLanguageModel()
        || data != null
        || evalEvery != null
        || (long) batch() * workers > MIN_WORDNET_EXAMPLES) {
      TrainingWorkload workload = loadWorkload();
      plan(workload, workers, true).validate(workload, workers);
    }
  }

  private boolean isLanguageModel() {
    return model.equals("lm");
  }

  private int batch() {
    return requireNonNullElse(
        batch, isLanguageModel() ? LanguageModelOptions.DEFAULT_BATCH : DEFAULT_BATCH);
  }

  private OptimizerKind optimizer() {
    return switch (requireNonNullElse(optimizer, isLanguageModel() ? "adam" : "nesterov")) {
      case "nesterov" -> OptimizerKind.NESTEROV;
      case "adam" -> OptimizerKind.ADAM;
      default ->
          throw new IllegalArgumentException(
              "--optimizer is \"" + optimizer + "\"; write nesterov or adam");
    };
  }

  private ReplicaOptions replicaOptions(int workers) {
    String gradients = optimizer() == OptimizerKind.ADAM ? "int4" : "dgc";
    String defaultSpec = servers.areUsed() || language.stages > 1 ? gradients : "local";
    if (isLanguageModel() && workers == language.stages && !servers.areUsed()) {
      defaultSpec = "none";
    }
    if (sharded) {
      ShardingOptions defaults = ShardingOptions.defaults();
      return ReplicaOptions.ofSharded(
          weights == null ? defaults.weights() : FlagChecks.parseShardingSpec(weights),
          compression == null ? defaults.gradients() : FlagChecks.parseShardingSpec(compression));
    }
    if (weights != null) {
      throw new IllegalArgumentException("--weights is for sharded weights; add --sharded");
    }
    return ReplicaOptions.of(requireNonNullElse(compression, defaultSpec));
  }

  void check(ParseResult parsed) {
    FlagChecks.requireInRange("--checkpoint-every", checkpointEvery, 1, MAX_COUNT);
    FlagChecks.requireInRange("--stop-at", requireNonNullElse(stopAt, 1), 1, MAX_COUNT);
    checkServers();
    FlagChecks.requireInRange("--eval-every", requireNonNullElse(evalEvery, 1), 1, MAX_COUNT);
    if (evalEvery != null && language.stages > 1) {
      throw new IllegalArgumentException(
          "--eval-every scores copies of a whole model, and no stage holds one; leave out that or"
              + " --stages");
    }
    if (checkpoint != null) {
      FlagChecks.requireWritable("--checkpoint", checkpoint);
    }
    if (!isLanguageModel() && !model.equals("mlp")) {
      throw new IllegalArgumentException("--model is \"" + model + "\"; write mlp or lm");
    }
    language.check(isLanguageModel(), parsed);
    // Parse the specs now, so that a bad one fails before any worker starts.
    language.pipeline(replicaOptions(1).compression());
    if (isLanguageModel() && optimizer() != OptimizerKind.ADAM) {
      throw new IllegalArgumentException("--model lm trains only with adam; leave out --optimizer");
    }
    if (sharded && language.stages > 1) {
      throw new IllegalArgumentException("--sharded and --stages both split the model; choose one");
    }
    if (learningRate != null && !(learningRate > 0 && Double.isFinite(learningRate))) {
      throw new IllegalArgumentException(
          "--lr is " + learningRate + "; it must be a number above 0");
    }
    FlagChecks.requireInRange("--batch", batch(), 1, MAX_COUNT);
    FlagChecks.requireInRange("--steps", requireNonNullElse(steps, 1), 1, MAX_COUNT);
    FlagChecks.requireInRange("--dense-steps", requireNonNullElse(denseSteps, 0), 0, MAX_COUNT);
  }

  TrainingWorkload loadWorkload() {
    if (isLanguageModel()) {
      return language.workload(data, validate);
    }
    ClassificationTask task = data == null ? WordNetDataset.load() : MnistFolderLoader.load(data);
    return new ClassificationWorkload(validate ? task.withValidationSplit() : task);
  }

  TrainingPlan plan(TrainingWorkload workload, int workers, boolean json) {
    ReplicaOptions replica = replicaOptions(workers);
    PipelineOptions pipeline = language.pipeline(replica.compression());
    boolean exact =
        replica.compression().name().equals("none")
            && (pipeline == null || pipeline.activations().compression().name().equals("none"));
    int defaultDenseSteps = json || exact || servers.areUsed() ? 0 : DEFAULT_DENSE_STEPS;
    ClassificationTask task =
        workload instanceof ClassificationWorkload classification ? classification.task() : null;
    int allSteps =
        requireNonNullElse(steps, task == null ? LanguageModelOptions.DEFAULT_STEPS : task.steps());
    double defaultRate =
        task == null || optimizer() == OptimizerKind.ADAM ? DEFAULT_ADAM_RATE : task.learningRate();
    return new TrainingPlan(
        replica,
        pipeline,
        optimizer(),
        allSteps,
        batch(),
        requireNonNullElse(learningRate, defaultRate),
        seed,
        requireNonNullElse(denseSteps, defaultDenseSteps),
        Math.min(allSteps, requireNonNullElse(stopAt, allSteps)),
        checkpoint,
        checkpointEvery,
        requireNonNullElse(evalEvery, 0));
  }
}
