package io.gradwire.experiments.train;

import static io.gradwire.cli.common.FlagChecks.badInput;

import io.gradwire.Communicator;
import io.gradwire.GradwireException;
import io.gradwire.cli.common.FlagChecks;
import io.gradwire.cli.launch.LocalJobLauncher;
import io.gradwire.cli.launch.ServerLaunchOptions;
import io.gradwire.cli.launch.WorkerLaunchOptions;
import io.gradwire.experiments.report.ConsoleProgressBar;
import io.gradwire.experiments.train.run.TrainingPlan;
import io.gradwire.experiments.train.run.TrainingResult;
import io.gradwire.experiments.train.run.TrainingRun;
import io.gradwire.experiments.train.run.TrainingWorkload;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.internal.settings.EnvironmentVariables;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.training.PipelineOptions;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

/** The command {@code gradwire train}. */
@Command(
    name = "train",
    sortOptions = false,
    description = "Train a network on real data, and report its accuracy, bytes and time.")
public final class TrainCommand implements Callable<Integer> {
  /**
   * Shorter than the 30 s that Kubernetes and cloud providers allow between SIGTERM and SIGKILL.
   */
  private static final Duration LEAVE_TIMEOUT = Duration.ofSeconds(20);

  /** The JVM's exit status after SIGTERM. */
  private static final int SIGTERM_STATUS = 143;

  public static final String PROGRESS_LABEL = "training";
  private static final double LOSS_SMOOTHING = 0.05;

  @Spec CommandSpec spec;
  @Mixin WorkerLaunchOptions group;
  @Mixin TrainOptions options;

  @Option(
      names = "--pace",
      paramLabel = "TIME",
      split = ",",
      description =
          "The minimum step time, to emulate slow workers: one for all, or one for each, as in"
              + " 200ms,600ms.")
  List<String> paces = new ArrayList<>();

  @Option(
      names = "--sample-log",
      paramLabel = "DIR",
      description = "Write the ids of each worker's batches to a file in this folder.")
  @Nullable Path sampleLog;

  @Option(names = "--json", description = "Print the report as one JSON object.")
  boolean json;

  private volatile boolean terminated;
  private double recentLoss = Double.NaN;

  @Override
  public Integer call() throws InterruptedException {
    options.check(spec.commandLine().getParseResult());
    if (sampleLog != null) {
      FlagChecks.requireWritable("--sample-log", sampleLog);
    }
    ServerLaunchOptions servers = options.servers;
    if (servers.count != null
        && group.workers == null
        && EnvironmentVariables.rank(System.getenv()).isEmpty()) {
      group.workers = 1;
    }
    if (group.startsWorkers()) {
      // Validate here, so that a bad file or batch size is reported once and not by every worker.
      int workers = group.workerCount();
      LocalJobLauncher job = group.createJob(servers);
      options.requireCompatible(job.settings());
      pace(0, workers);
      options.validatePlan(workers);
      return job.runSameCommand(spec);
    }
    TrainingWorkload workload = options.loadWorkload();
    try (Communicator world = group.join(servers)) {
      Runtime.getRuntime().addShutdownHook(new Thread(() -> leave(world)));
      WorkerSettings settings = WorkerContext.of(world).settings();
      options.requireCompatible(settings);
      TrainingPlan plan = options.plan(workload, world.size(), json);
      TrainingResult result = train(world, workload, plan);
      if (result.isReporter()) {
        TrainingReport report = new TrainingReport(options.model, workload, plan, settings, result);
        spec.commandLine().getOut().println(json ? report.asJson() : report.asText());
      }
      return result.weightsAgree() ? 0 : 1;
    } catch (IllegalStateException | GradwireException e) {
      if (terminated) {
        // Calls are expected to fail after this worker has left.
        return SIGTERM_STATUS;
      }
      throw e;
    }
  }

  private TrainingResult train(Communicator world, TrainingWorkload workload, TrainingPlan plan) {
    try (ConsoleProgressBar bar =
        new ConsoleProgressBar(
            spec.commandLine().getErr(), PROGRESS_LABEL, TrainingRun.totalSteps(plan), json)) {
      TrainingRun.Observer showProgress =
          (step, loss) -> {
            // One worker shows the bar, and only the last stage of a pipeline knows the loss.
            if (world.view().index() == plan.stages() - 1) {
              recentLoss =
                  Double.isFinite(recentLoss)
                      ? recentLoss + LOSS_SMOOTHING * (loss - recentLoss)
                      : loss;
              bar.update(step, String.format(Locale.ROOT, "loss %.3f", recentLoss));
            } else {
              bar.close();
            }
          };
      TrainingRun run =
          new TrainingRun(world, workload, plan, pace(world.rank(), world.size()), showProgress);
      if (world.view().isLeader()) {
        warnIfAqSgdSeesOneEpoch(workload, plan, world.size());
      }
      if (sampleLog == null) {
        return run.run();
      }
      try (SampleLog log = new SampleLog(sampleLog, world.rank(), workload.train().size())) {
        run.observeBatches(log::add);
        return run.run();
      }
    }
  }

  /** On SIGTERM, leaves the group between two steps. The trainer's next step then fails. */
  private void leave(Communicator world) {
    terminated = true;
    if (options.servers.areUsed()) {
      // With parameter servers there is no other member to hand the residuals over to.
      world.close();
    } else if (GroupCommunicator.of(world).isIntact()) {
      world.leave(LEAVE_TIMEOUT);
      world.close();
    }
  }

  private Duration pace(int rank, int workers) {
    if (paces.size() > 1 && paces.size() != workers) {
      throw badInput(
          "--pace has %d times for %d workers; give one, or one for each", paces.size(), workers);
    }
    List<Duration> all =
        paces.stream()
            .map(
                text ->
                    FlagChecks.parseDuration("--pace", text, Duration.ZERO, Duration.ofHours(1)))
            .toList();
    return all.isEmpty() ? Duration.ZERO : all.get(rank % all.size());
  }

  private void warnIfAqSgdSeesOneEpoch(TrainingWorkload workload, TrainingPlan plan, int workers) {
    PipelineOptions pipeline = plan.pipeline();
    long seen = (long) plan.steps() * plan.batch() * (workers / plan.stages());
    if (pipeline != null
        && pipeline.activations().compression().name().equals("aqsgd")
        && seen <= workload.train().size()) {
      spec.commandLine()
          .getErr()
          .println(
              "gradwire: aqsgd compresses a sample's activations only from its second use, and this"
                  + " run uses no sample twice; lower --samples, raise --steps, or use direct");
    }
  }
}
