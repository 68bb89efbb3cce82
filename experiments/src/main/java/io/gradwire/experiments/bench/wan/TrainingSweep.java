package io.gradwire.experiments.bench.wan;

import static io.gradwire.cli.common.FlagChecks.badInput;

import io.gradwire.Communicator;
import io.gradwire.experiments.data.ExampleSet;
import io.gradwire.experiments.data.MnistFolderLoader;
import io.gradwire.experiments.data.WordNetDataset;
import io.gradwire.experiments.model.ClassificationWorkload;
import io.gradwire.experiments.train.run.OptimizerKind;
import io.gradwire.experiments.train.run.TrainableModel;
import io.gradwire.experiments.train.run.TrainingPlan;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.transport.internal.LinkProfile;
import io.gradwire.transport.internal.UnitParser;
import io.gradwire.transport.internal.netty.ChannelProvider;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.zip.CRC32C;
import org.jspecify.annotations.Nullable;

/** The training part of a sweep. Its cells run {@code train}. */
public final class TrainingSweep {
  /** A run this short is measured over its second half, which leaves two measured steps. */
  private static final int MIN_STEPS = 4;

  /** An upper bound on the compute time of a step, for a worker with a core to itself. */
  private static final double MAX_COMPUTE_SECONDS = 0.25;

  private static final int BATCH = 64;

  private final @Nullable Path data;
  private final ClassificationWorkload workload;
  private final int steps;
  private final @Nullable Duration budget;
  private final int points;
  private final long seed;

  /**
   * Loads the data, which is WordNet unless a folder is given.
   *
   * @param budget the longest that sending a run's bytes may take on its link, or null for no limit
   * @param points the maximum number of points on a learning curve
   */
  public TrainingSweep(
      @Nullable Path data, int steps, @Nullable Duration budget, int points, long seed) {
    this.data = data;
    this.steps = steps;
    this.budget = budget;
    this.points = points;
    this.seed = seed;
    workload =
        new ClassificationWorkload(
            data == null ? WordNetDataset.load() : MnistFolderLoader.load(data));
  }

  String description() {
    return workload.description();
  }

  int steps() {
    return steps;
  }

  void addSettings(Map<String, String> settings) {
    settings.put("--data", data == null ? "WordNet" : "images with checksum " + checksum());
    settings.put("--steps", Integer.toString(steps));
    settings.put("--budget", budget == null ? "none" : UnitParser.format(budget));
    settings.put("--points", Integer.toString(points));
    settings.put("--seed", Long.toString(seed));
  }

  /** A checksum of the data's contents, so that the files may move between runs but not change. */
  private String checksum() {
    CRC32C crc = new CRC32C();
    for (ExampleSet set : List.of(workload.train(), workload.test())) {
      float[] row = new float[set.source().features()];
      ByteBuffer bytes = ByteBuffer.allocate(Float.BYTES * row.length);
      for (int id : set.ids()) {
        set.source().readFeatures(id, row);
        bytes.clear().asFloatBuffer().put(row);
        crc.update(bytes);
        crc.update(set.source().label(id));
      }
    }
    return String.format(Locale.ROOT, "%08x", crc.getValue());
  }

  private TrainingPlan plan(SweepCompression choice, int stopAt) {
    return new TrainingPlan(
        ReplicaOptions.of(choice.compression()),
        null,
        OptimizerKind.NESTEROV,
        steps,
        BATCH,
        workload.task().learningRate(),
        seed,
        0,
        stopAt,
        null,
        steps,
        (stopAt + points - 1) / points);
  }

  /**
   * Checks a spec's per-layer rules by attaching a real model, the only source of the parts' names.
   */
  void requireRulesMatchModel(SweepCompression choice) {
    if (choice.hasRules()) {
      TrainingPlan plan = plan(choice, steps);
      WorkerSettings alone =
          WorkerSettings.read(
              SweepCompression.SCALAR_KERNELS,
              Map.of(SettingKey.RANK, "0", SettingKey.WORLD_SIZE, "1"));
      try (Communicator world = GroupCommunicator.join(alone, ChannelProvider.tcp());
          TrainableModel model = workload.createModel(plan, 0)) {
        model.attach(world, plan.replica(), null).close();
      }
    }
  }

  /**
   * A run that the budget shortens keeps the full learning-rate schedule, so its curve is a prefix
   * of the full run's.
   */
  SweepCell createCell(LinkProfile link, int workers, SweepCompression choice) {
    double sendSeconds =
        SweepPlan.transferSeconds(link, choice.bytesSent(workload.parameters(), workers));
    double stepsInBudget = budget == null ? steps : budget.toMillis() / 1e3 / sendSeconds;
    TrainingPlan plan = plan(choice, (int) Math.min(steps, Math.max(MIN_STEPS, stepsInBudget)));
    if ((long) workers * BATCH > workload.train().size()) {
      throw badInput(
          "a step of %d workers takes %d examples, but there are only %d to train on; use fewer"
              + " workers",
          workers, workers * BATCH, workload.train().size());
    }
    plan.validate(workload, workers);
    List<String> arguments =
        new ArrayList<>(
            List.of(
                "train",
                "--json",
                "--compression=" + choice.text(),
                "--steps=" + steps,
                "--stop-at=" + plan.stopAt(),
                "--eval-every=" + plan.evalEvery(),
                "--batch=" + BATCH,
                "--seed=" + seed));
    if (data != null) {
      arguments.add("--data=" + data.toAbsolutePath());
    }
    double stepSeconds =
        sendSeconds + SweepPlan.roundTripSeconds(link) + MAX_COMPUTE_SECONDS * workers;
    return new SweepCell(
        SweepCell.TRAIN,
        link,
        workers,
        choice.text(),
        arguments,
        SweepPlan.timeoutFor(plan.stopAt() * stepSeconds));
  }
}
