package io.gradwire.cli;

import io.gradwire.Communicator;
import io.gradwire.GradwireException;
import io.gradwire.internal.group.Gateway;
import io.gradwire.internal.group.Member;
import io.gradwire.internal.settings.Environment;
import io.gradwire.internal.settings.Settings;
import io.gradwire.server.internal.terms.Codecs;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.ShardingOptions;
import io.gradwire.workloads.internal.Classification;
import io.gradwire.workloads.internal.Optimizer;
import io.gradwire.workloads.internal.TrainingPlan;
import io.gradwire.workloads.internal.TrainingResult;
import io.gradwire.workloads.internal.TrainingRun;
import io.gradwire.workloads.internal.Workload;
import io.gradwire.workloads.internal.data.IdxFolder;
import io.gradwire.workloads.internal.data.Task;
import io.gradwire.workloads.internal.data.WordNet;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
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
    description = "Train a network on real data, and report its accuracy, bytes and time.")
final class TrainCommand implements Callable<Integer> {
  private static final int USUAL_BATCH = 64;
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

  @Mixin ServerOptions servers;

  @Option(
      names = "--compression",
      paramLabel = "SPEC",
      description =
          "Such as none, dgc or local:every=10 (default: local; with servers or stages dgc, or topk"
              + " with adam; int4:feedback=false if sharded; none for one replica of lm).")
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
      description = "Default: 800 on WordNet, 1200 on images; 512 for lm.")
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
          "Dense steps to time afterwards, for the speed-up (default: 4, or 0 with --json or"
              + " servers).")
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

  @Option(
      names = "--pace",
      paramLabel = "TIME",
      split = ",",
      description =
          "The least time of a step: one for all workers, or one for each, as in 200ms,600ms.")
  List<String> paces = new ArrayList<>();

  @Option(names = "--json", description = "Print the report as one JSON object.")
  boolean json;

  @Mixin LanguageOptions language;

  /** A workload, with the steps and the rate that suit it. */
  private record Choice(Workload workload, int steps, double rate) {}

  private volatile boolean terminated;

  @Override
  public Integer call() throws InterruptedException {
    checkFlags();
    if (servers.count != null
        && group.workers == null
        && Environment.rank(System.getenv()).isEmpty()) {
      group.workers = 1;
    }
    if (group.startsWorkers()) {
      // Here, so that a bad file or batch size is reported once and not by every worker.
      int workers = group.workerCount();
      LocalJob job = group.job(servers);
      requireFixedGroup(job.settings());
      pace(0, workers);
      if (isLanguageModel() || data != null || (long) batch() * workers > SURELY_FITS) {
        Choice choice = choice();
        plan(choice, workers).requireFit(choice.workload(), workers);
      }
      return GroupOptions.runInWorkers(spec, job);
    }
    Choice choice = choice();
    Workload workload = choice.workload();
    try (Communicator world = group.join(servers)) {
      Runtime.getRuntime().addShutdownHook(new Thread(() -> leave(world)));
      Settings settings = Gateway.of(world).settings();
      requireFixedGroup(settings);
      TrainingPlan plan = plan(choice, world.size());
      // Only a last stage knows the loss.
      BooleanSupplier shows = () -> world.view().index() == plan.stages() - 1;
      TrainingResult result;
      boolean reports;
      try (Progress progress =
          new Progress(spec.commandLine().getErr(), TrainingRun.totalSteps(plan), shows, json)) {
        TrainingRun run =
            new TrainingRun(world, workload, plan, pace(world.rank(), world.size()), progress);
        if (world.view().isLeader()) {
          warnOfOneEpoch(workload, plan, world.size());
        }
        result = run.run();
        reports = run.leads();
      }
      if (reports) {
        TrainingReport report = new TrainingReport(model, workload, plan, settings, result);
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
    if (servers.areUsed()) {
      // No member is at hand to take its residuals.
      world.close();
    } else if (Member.of(world).isIntact()) {
      world.leave(TIME_TO_LEAVE);
      world.close();
    }
  }

  private Duration pace(int rank, int workers) {
    if (paces.size() > 1 && paces.size() != workers) {
      throw new IllegalArgumentException(
          "--pace has %d times for %d workers; give one, or one for each"
              .formatted(paces.size(), workers));
    }
    List<Duration> all =
        paces.stream()
            .map(text -> Checks.time("--pace", text, Duration.ZERO, Duration.ofHours(1)))
            .toList();
    return all.isEmpty() ? Duration.ZERO : all.get(rank % all.size());
  }

  private void checkServers() {
    servers.check();
    if (!servers.areUsed()) {
      return;
    }
    if (sharded || language.stages > 1) {
      throw new IllegalArgumentException(
          "%s splits the model among the workers, but a worker of servers holds all of it; leave out that or the servers"
              .formatted(sharded ? "--sharded" : "--stages"));
    }
    Codecs.requireFrames(replicaOptions(1).compression());
  }

  private void requireFixedGroup(Settings settings) {
    if (language.stages > 1 && settings.isElastic()) {
      throw new IllegalArgumentException(
          "a model in stages cannot go on without a worker; leave out --min-members, and use"
              + " --restarts with --checkpoint");
    }
  }

  private void warnOfOneEpoch(Workload workload, TrainingPlan plan, int workers) {
    PipelineOptions pipeline = plan.pipeline();
    long seen = (long) plan.steps() * plan.batch() * (workers / plan.stages());
    if (pipeline != null
        && pipeline.activations().compression().name().equals("aqsgd")
        && seen <= workload.train().size()) {
      spec.commandLine()
          .getErr()
          .println(
              "gradwire: aqsgd sends a sample's activations whole the first time, and this run sees"
                  + " none twice; lower --samples, raise --steps, or use direct");
    }
  }

  private boolean isLanguageModel() {
    return model.equals("lm");
  }

  private int batch() {
    return Objects.requireNonNullElse(
        batch, isLanguageModel() ? LanguageOptions.USUAL_BATCH : USUAL_BATCH);
  }

  private Optimizer optimizer() {
    return switch (Objects.requireNonNullElse(optimizer, isLanguageModel() ? "adam" : "nesterov")) {
      case "nesterov" -> Optimizer.NESTEROV;
      case "adam" -> Optimizer.ADAM;
      default ->
          throw new IllegalArgumentException(
              "--optimizer is \"" + optimizer + "\"; write nesterov or adam");
    };
  }

  private ReplicaOptions replicaOptions(int workers) {
    String gradients = optimizer() == Optimizer.ADAM ? "topk" : "dgc";
    String usual = servers.areUsed() || language.stages > 1 ? gradients : "local";
    if (isLanguageModel() && workers == language.stages && !servers.areUsed()) {
      usual = "none";
    }
    if (sharded) {
      ShardingOptions defaults = ShardingOptions.defaults();
      return ReplicaOptions.ofSharded(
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
    checkServers();
    if (checkpoint != null) {
      Checks.writable("--checkpoint", checkpoint);
    }
    if (!isLanguageModel() && !model.equals("mlp")) {
      throw new IllegalArgumentException("--model is \"" + model + "\"; write mlp or lm");
    }
    language.check(isLanguageModel(), spec.commandLine().getParseResult());
    // Parses the specs, before any worker starts.
    language.pipeline(replicaOptions(1).compression());
    if (isLanguageModel() && optimizer() != Optimizer.ADAM) {
      throw new IllegalArgumentException("--model lm trains only with adam; leave out --optimizer");
    }
    if (sharded && language.stages > 1) {
      throw new IllegalArgumentException("--sharded and --stages both split the model; choose one");
    }
    if (rate != null && !(rate > 0 && Double.isFinite(rate))) {
      throw new IllegalArgumentException("--lr is " + rate + "; it must be a number above 0");
    }
    Checks.within("--batch", batch(), 1, MAX_COUNT);
    Checks.within("--steps", Objects.requireNonNullElse(steps, 1), 1, MAX_COUNT);
    Checks.within("--dense-steps", Objects.requireNonNullElse(denseSteps, 0), 0, MAX_COUNT);
  }

  private Choice choice() {
    if (isLanguageModel()) {
      return new Choice(
          language.workload(data, validate),
          LanguageOptions.USUAL_STEPS,
          LanguageOptions.USUAL_RATE);
    }
    Task task = data == null ? WordNet.load() : IdxFolder.load(data);
    return new Choice(
        new Classification(validate ? task.validating() : task),
        task.steps(),
        optimizer().usualRate(task));
  }

  private TrainingPlan plan(Choice choice, int workers) {
    ReplicaOptions replica = replicaOptions(workers);
    PipelineOptions pipeline = language.pipeline(replica.compression());
    boolean exact =
        replica.compression().name().equals("none")
            && (pipeline == null || pipeline.activations().compression().name().equals("none"));
    int usualDenseSteps = json || exact || servers.areUsed() ? 0 : USUAL_DENSE_STEPS;
    int allSteps = Objects.requireNonNullElse(steps, choice.steps());
    return new TrainingPlan(
        replica,
        pipeline,
        optimizer(),
        allSteps,
        batch(),
        Objects.requireNonNullElse(rate, choice.rate()),
        seed,
        Objects.requireNonNullElse(denseSteps, usualDenseSteps),
        Math.min(allSteps, Objects.requireNonNullElse(stopAt, allSteps)),
        checkpoint,
        checkpointEvery);
  }
}
