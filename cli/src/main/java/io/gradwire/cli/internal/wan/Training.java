package io.gradwire.cli.internal.wan;

import io.gradwire.Communicator;
import io.gradwire.internal.group.Member;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.settings.Variable;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.transport.internal.Link;
import io.gradwire.transport.internal.Quantities;
import io.gradwire.transport.internal.netty.Medium;
import io.gradwire.workloads.internal.Classification;
import io.gradwire.workloads.internal.Network;
import io.gradwire.workloads.internal.Optimizer;
import io.gradwire.workloads.internal.TrainingPlan;
import io.gradwire.workloads.internal.data.Examples;
import io.gradwire.workloads.internal.data.IdxFolder;
import io.gradwire.workloads.internal.data.WordNet;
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
public final class Training {
  /** A run this short is measured over its second half, which leaves two measured steps. */
  private static final int LEAST_STEPS = 4;

  /** An upper bound on the compute time of a step, for a worker with a core to itself. */
  private static final double SECONDS_A_STEP = 0.25;

  private static final int BATCH = 64;

  private final @Nullable Path data;
  private final Classification workload;
  private final int steps;
  private final @Nullable Duration budget;
  private final int points;
  private final long seed;

  /**
   * Loads the data, which is WordNet unless a folder is given.
   * @param budget the longest that sending a run's bytes may take on its link, or null for no limit
   * @param points the maximum number of points on a learning curve
   */
  public Training(
      @Nullable Path data, int steps, @Nullable Duration budget, int points, long seed) {
    this.data = data;
    this.steps = steps;
    this.budget = budget;
    this.points = points;
    this.seed = seed;
    workload = new Classification(data == null ? WordNet.load() : IdxFolder.load(data));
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
    settings.put("--budget", budget == null ? "none" : Quantities.format(budget));
    settings.put("--points", Integer.toString(points));
    settings.put("--seed", Long.toString(seed));
  }

  /** A checksum of the data's contents, so that the files may move between runs but not change. */
  private String checksum() {
    CRC32C crc = new CRC32C();
    for (Examples set : List.of(workload.train(), workload.test())) {
      float[] row = new float[set.source().features()];
      ByteBuffer bytes = ByteBuffer.allocate(Float.BYTES * row.length);
      for (int id : set.ids()) {
        set.source().expand(id, row);
        bytes.clear().asFloatBuffer().put(row);
        crc.update(bytes);
        crc.update(set.source().label(id));
      }
    }
    return String.format(Locale.ROOT, "%08x", crc.getValue());
  }

  private TrainingPlan plan(Scheme scheme, int stopAt) {
    return new TrainingPlan(
        ReplicaOptions.of(scheme.compression()),
        null,
        Optimizer.NESTEROV,
        steps,
        BATCH,
        workload.task().rate(),
        seed,
        0,
        stopAt,
        null,
        steps,
        (stopAt + points - 1) / points);
  }

  /** Checks a spec's per-layer rules by attaching a real model, the only source of the parts' names. */
  void requireFit(Scheme scheme) {
    if (scheme.hasRules()) {
      TrainingPlan plan = plan(scheme, steps);
      Settings alone =
          Settings.read(Scheme.SCALAR, Map.of(Variable.RANK, "0", Variable.WORLD_SIZE, "1"));
      try (Communicator world = Member.join(alone, Medium.tcp());
          Network model = workload.network(plan, 0)) {
        model.attach(world, plan).close();
      }
    }
  }

  /** A run that the budget shortens keeps the full learning-rate schedule, so its curve is a prefix of the full run's. */
  Cell cell(Link link, int workers, Scheme scheme) {
    double sending = Sweep.seconds(link, scheme.bytesSent(workload.parameters(), workers));
    double affordable = budget == null ? steps : budget.toMillis() / 1e3 / sending;
    TrainingPlan plan = plan(scheme, (int) Math.min(steps, Math.max(LEAST_STEPS, affordable)));
    if ((long) workers * BATCH > workload.train().size()) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "a step of %d workers takes %d examples, but there are only %d to train on; use fewer"
                  + " workers",
              workers,
              workers * BATCH,
              workload.train().size()));
    }
    plan.requireFit(workload, workers);
    List<String> arguments =
        new ArrayList<>(
            List.of(
                "train",
                "--json",
                "--compression=" + scheme.text(),
                "--steps=" + steps,
                "--stop-at=" + plan.stopAt(),
                "--eval-every=" + plan.evalEvery(),
                "--batch=" + BATCH,
                "--seed=" + seed));
    if (data != null) {
      arguments.add("--data=" + data.toAbsolutePath());
    }
    double step = sending + Sweep.latency(link) + SECONDS_A_STEP * workers;
    return new Cell(
        Cell.TRAIN, link, workers, scheme.text(), arguments, Sweep.patience(plan.stopAt() * step));
  }
}
