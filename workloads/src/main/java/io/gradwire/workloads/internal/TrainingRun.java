package io.gradwire.workloads.internal;

import io.gradwire.Communicator;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.dl4j.GradwireDl4j;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Member;
import io.gradwire.training.Replica;
import io.gradwire.training.internal.Digests;
import io.gradwire.workloads.internal.data.Examples;
import io.gradwire.workloads.internal.data.Task;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.function.DoubleConsumer;

/** One rank's part in training a task, timing its steps and testing the result. */
public final class TrainingRun {
  /** Left out of the figures, while the JIT compiler and TCP settle. */
  private static final int SETTLING_STEPS = 20;

  private static final int DENSE_SETTLING_STEPS = 1;

  private final Communicator world;
  private final Task task;
  private final TrainingPlan plan;
  private final DoubleConsumer onStep;
  private final Batches batches;

  /** {@code onStep} is given each step's loss, dense steps included. */
  public TrainingRun(Communicator world, Task task, TrainingPlan plan, DoubleConsumer onStep) {
    plan.requireFit(task, world.size());
    this.world = world;
    this.task = task;
    this.plan = plan;
    this.onStep = onStep;
    batches = new Batches(task.train(), plan, world.view());
  }

  /** How many steps a plan takes in all. */
  public static long totalSteps(TrainingPlan plan) {
    return (long) plan.steps()
        + (plan.denseSteps() == 0 ? 0 : plan.denseSteps() + DENSE_SETTLING_STEPS);
  }

  public TrainingResult run() {
    Member member = Member.of(world);
    String remedy = "give every rank the same options and data";
    member.gather(
        Call.of("train")
            .with(
                "%d steps and %d dense ones of batch %d from seed %d"
                    .formatted(plan.steps(), plan.denseSteps(), plan.batch(), plan.seed()),
                remedy)
            .with(
                task.train().size()
                    + " examples to train on and "
                    + task.test().size()
                    + " to test on",
                remedy),
        new byte[0]);
    Mlp model = new Mlp(task, plan);
    StepCost cost;
    Compression compression;
    try (Replica replica = GradwireDl4j.attach(model.network(), world, plan.compression())) {
      compression = replica.compression();
      long skipped =
          Long.parseLong(compression.options().getOrDefault("warmup", "0")) + SETTLING_STEPS;
      // A run too short for that is measured over its second half.
      cost =
          train(
              model,
              replica,
              plan.steps(),
              skipped < plan.steps() ? (int) skipped : plan.steps() / 2);
    }
    Mlp.Score score = model.score(ownShare(task.test()));
    double[] totals = Tally.sum(world, score.correct(), score.loss());
    List<String> hashes =
        member
            .gather(
                Call.of("hashes"), Digests.sha256(GradwireDl4j.tensor(model.network().params())))
            .stream()
            .map(HexFormat.of()::formatHex)
            .toList();
    double bytesTotal = Tally.mean(world, (double) world.bytesSent())[0];
    int tested = task.test().size();
    return new TrainingResult(
        compression,
        model.network().numParams(),
        world.size(),
        totals[0] / tested,
        totals[1] / tested,
        hashes,
        bytesTotal,
        cost,
        plan.denseSteps() == 0 ? null : timeDenseSteps(model));
  }

  private Examples ownShare(Examples examples) {
    long index = world.view().index();
    int members = world.view().members().size();
    return examples.slice(
        (int) (index * examples.size() / members), (int) ((index + 1) * examples.size() / members));
  }

  /** The model has been tested and hashed, so further steps spoil nothing. */
  private StepCost timeDenseSteps(Mlp model) {
    try (Replica replica = GradwireDl4j.attach(model.network(), world, "none")) {
      return train(model, replica, DENSE_SETTLING_STEPS + plan.denseSteps(), DENSE_SETTLING_STEPS);
    }
  }

  private StepCost train(Mlp model, Replica replica, int steps, int skipped) {
    for (int step = 0; step < skipped; step++) {
      onStep.accept(model.fit(batches.next()));
    }
    int measured = steps - skipped;
    double encodeNs = 0;
    double wireNs = 0;
    double decodeNs = 0;
    double frameBytes = 0;
    // A round can end before its last bytes are written, and a barrier cannot.
    world.barrier();
    long bytesBefore = world.bytesSent();
    long startNs = System.nanoTime();
    for (int step = 0; step < measured; step++) {
      onStep.accept(model.fit(batches.next()));
      Round round = replica.lastRound().orElseThrow();
      encodeNs += (double) round.encodeTime().toNanos();
      wireNs += (double) round.wireTime().toNanos();
      decodeNs += (double) round.decodeTime().toNanos();
      frameBytes += (double) round.frameBytes();
    }
    double totalNs = (double) (System.nanoTime() - startNs);
    replica.sync();
    double bytes = (double) (world.bytesSent() - bytesBefore);
    double[] sums =
        Tally.mean(
            world, totalNs / 1e6, encodeNs / 1e6, wireNs / 1e6, decodeNs / 1e6, bytes, frameBytes);
    double[] means = Arrays.stream(sums).map(sum -> sum / measured).toArray();
    return new StepCost(measured, means[0], means[1], means[2], means[3], means[4], means[5]);
  }
}
