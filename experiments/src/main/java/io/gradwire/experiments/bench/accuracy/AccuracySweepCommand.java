package io.gradwire.experiments.bench.accuracy;

import static io.gradwire.cli.common.FlagChecks.badInput;
import static java.util.Objects.requireNonNullElse;

import io.gradwire.cli.common.FlagChecks;
import io.gradwire.cli.common.JsonLine;
import io.gradwire.experiments.report.ChartPage;
import io.gradwire.experiments.train.run.OptimizerKind;
import io.gradwire.training.ReplicaOptions;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.Callable;
import java.util.function.Function;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

/** The command {@code gradwire bench accuracy}. */
@Command(
    name = "accuracy",
    sortOptions = false,
    description =
        "Compare how well specs learn with tuned dense training, on many workers in one process.")
public final class AccuracySweepCommand implements Callable<Integer> {
  private static final int MAX_WORKERS = 128;
  private static final int MAX_STEPS = 10_000_000;
  private static final long TUNING_SEED = 101;

  @Spec CommandSpec spec;

  @Option(
      names = "--task",
      paramLabel = "NAME",
      split = ",",
      description = "Any of ${COMPLETION-CANDIDATES} (default: gpt).")
  List<AccuracyTask> tasks = List.of(AccuracyTask.GPT);

  @Option(
      names = "--workers",
      paramLabel = "N",
      split = ",",
      description = "The numbers of workers (default: 8).")
  List<Integer> workerCounts = List.of(8);

  @Option(
      names = "--compression",
      paramLabel = "SPEC",
      description = "A spec to compare; repeat the flag for more (default: local).")
  List<String> specs = List.of("local");

  @Option(
      names = "--optimizer",
      paramLabel = "NAME",
      split = ",",
      description =
          "Any of sgd, adam, adamw (default: sgd for fashion, wordnet and split, and otherwise"
              + " adam).")
  List<String> optimizers = List.of();

  @Option(
      names = "--seed",
      paramLabel = "N",
      split = ",",
      description = "The seeds to average over (default: 1,2,3; with --validate 101).")
  List<Long> seeds = List.of();

  @Option(
      names = "--validate",
      description =
          "Test on a validation split of the training set; use this when choosing settings.")
  boolean validates;

  @Option(
      names = "--steps",
      paramLabel = "N",
      description = "Training steps (default: the task's).")
  @Nullable Integer steps;

  @Option(
      names = "--lr",
      paramLabel = "X",
      description =
          "The learning rate (default: the best for dense training, which takes three or more"
              + " runs).")
  @Nullable Double learningRate;

  @Option(
      names = "--dictionary",
      paramLabel = "FILE",
      description = "The transformers' gzipped text (default: Debian's dict-gcide).")
  Path dictionary = Path.of("/usr/share/dictd/gcide.dict.dz");

  @Option(
      names = "--images",
      paramLabel = "DIR",
      description = "A folder of MNIST-style IDX files (default: Debian's dataset-fashion-mnist).")
  Path images = Path.of("/usr/share/datasets/fashion-mnist");

  @Option(
      names = "--out",
      paramLabel = "DIR",
      description =
          "The folder for the results and the plots; runs that it holds are not repeated (default:"
              + " accuracy-sweep).")
  Path out = Path.of("accuracy-sweep");

  @Option(names = "--json", description = "Print each row as one JSON object.")
  boolean json;

  private final List<AccuracyReportRow> rows = new ArrayList<>();

  @Override
  public Integer call() {
    checkFlags();
    AccuracyWorkloads workloads = new AccuracyWorkloads(dictionary, images);
    // Missing data must fail now, and not after the tasks before it have run.
    tasks.forEach(task -> workloads.of(task, validates));
    AccuracyResultFolder folder = new AccuracyResultFolder(out);
    ChartPage page = new ChartPage(AccuracySweepCommand.class);
    for (AccuracyTask task : tasks) {
      for (OptimizerKind optimizer : optimizersFor(task)) {
        for (int workers : workerCounts) {
          int runSteps = requireNonNullElse(steps, task.steps);
          compare(
              new AccuracyRun(
                  task,
                  optimizer,
                  workers,
                  runSteps,
                  AccuracyRun.DENSE,
                  task.firstRate(optimizer),
                  TUNING_SEED,
                  true),
              run -> folder.resultOf(run, missing -> train(missing, workloads)));
          folder.writeReport(page.render(new JsonLine().put("rows", rows).asObject()));
        }
      }
    }
    spec.commandLine().getErr().println("The plots are in " + out.resolve(ChartPage.FILE));
    return 0;
  }

  private void checkFlags() {
    workerCounts.forEach(count -> FlagChecks.requireInRange("--workers", count, 2, MAX_WORKERS));
    FlagChecks.requireInRange("--steps", requireNonNullElse(steps, 2), 2, MAX_STEPS);
    if (learningRate != null && !(learningRate > 0 && Double.isFinite(learningRate))) {
      throw badInput("--lr is %s; it must be a number above 0", learningRate);
    }
    specs.forEach(ReplicaOptions::of);
    tasks.forEach(this::optimizersFor);
  }

  private List<OptimizerKind> optimizersFor(AccuracyTask task) {
    return optimizers.isEmpty()
        ? List.of(task.optimizer)
        : optimizers.stream().map(AccuracySweepCommand::parseOptimizer).toList();
  }

  private static OptimizerKind parseOptimizer(String name) {
    return switch (name) {
      case "sgd" -> OptimizerKind.NESTEROV;
      case "adam" -> OptimizerKind.ADAM;
      case "adamw" -> OptimizerKind.ADAMW;
      default -> throw badInput("--optimizer is \"%s\"; write sgd, adam or adamw", name);
    };
  }

  private AccuracyResult train(AccuracyRun run, AccuracyWorkloads workloads) {
    AccuracyResult result = run.train(workloads);
    spec.commandLine()
        .getErr()
        .printf(
            Locale.ROOT,
            "%s, rate %s, seed %d, %s: loss %.4f, accuracy %.2f%% in %.0f s%n",
            run.title(),
            run.learningRate(),
            run.seed(),
            run.spec(),
            result.loss(),
            100 * result.accuracy(),
            result.seconds());
    return result;
  }

  /** Tunes dense training, and then runs it and every spec at that rate on every seed. */
  private void compare(AccuracyRun tuning, Function<AccuracyRun, AccuracyResult> results) {
    double rate =
        learningRate != null
            ? learningRate
            : DenseRateSearch.bestRate(
                tuning.learningRate(), each -> results.apply(tuning.withRate(each)).error());
    List<Long> chosenSeeds =
        !seeds.isEmpty() ? seeds : validates ? List.of(TUNING_SEED) : List.of(1L, 2L, 3L);
    Function<String, Stream<AccuracyRun>> runs =
        text ->
            chosenSeeds.stream()
                .map(
                    seed ->
                        new AccuracyRun(
                            tuning.task(),
                            tuning.optimizer(),
                            tuning.workers(),
                            tuning.steps(),
                            text,
                            rate,
                            seed,
                            validates));
    // A dense run is usually one thread.
    List<AccuracyResult> dense = runs.apply(AccuracyRun.DENSE).parallel().map(results).toList();
    if (!json) {
      spec.commandLine()
          .getOut()
          .printf(
              Locale.ROOT,
              "%s at a rate of %s%n%s%n",
              tuning.title(),
              rate,
              AccuracyReportRow.HEADER);
    }
    for (String text :
        Stream.concat(Stream.of(AccuracyRun.DENSE), specs.stream()).distinct().toList()) {
      AccuracyReportRow row = AccuracyReportRow.of(runs.apply(text).map(results).toList(), dense);
      rows.add(row);
      spec.commandLine().getOut().println(json ? new JsonLine().putAll(row) : row.asText());
    }
  }
}
