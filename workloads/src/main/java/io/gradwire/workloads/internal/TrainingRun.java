package io.gradwire.workloads.internal;

import io.gradwire.Communicator;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Member;
import io.gradwire.training.Pipeline;
import io.gradwire.training.Replica;
import io.gradwire.training.internal.Digests;
import io.gradwire.workloads.internal.data.Examples;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** One rank's part in training a task, timing its steps and testing the result. */
public final class TrainingRun {
  /** Left out of the figures, while the JIT compiler and TCP settle. */
  private static final int SETTLING_STEPS = 20;

  private static final int DENSE_SETTLING_STEPS = 1;

  /** Is told of each step, dense ones included. */
  public interface Observer {
    void stepped(long step, double loss);
  }

  private final Member world;
  private final Workload workload;
  private final TrainingPlan plan;
  private final Observer observer;
  private final Batches batches;

  /** The steps before the present replica's count began: a new DJL trainer starts again from 0. */
  private long uncounted;

  public TrainingRun(Communicator world, Workload workload, TrainingPlan plan, Observer observer) {
    plan.requireFit(workload, world.size());
    this.world = Member.of(world);
    this.workload = workload;
    this.plan = plan;
    this.observer = observer;
    batches = Batches.of(workload.train(), plan, world.rank(), world.size());
  }

  /** How many steps a plan takes in all. */
  public static long totalSteps(TrainingPlan plan) {
    return (long) plan.stopAt()
        + (plan.denseSteps() == 0 ? 0 : plan.denseSteps() + DENSE_SETTLING_STEPS);
  }

  public TrainingResult run() {
    boolean founder = world.asMember(this::agreeOnThePlan).isPresent();
    try (Network model = workload.network(plan, world.rank())) {
      return run(model, founder);
    }
  }

  private TrainingResult run(Network model, boolean founder) {
    Path folder = plan.checkpoint();
    StepCost cost;
    Compression compression;
    long first;
    long last;
    double[] score = null;
    try (Replica replica = model.attach(world, plan)) {
      compression = replica.compression();
      if (folder != null && founder) {
        replica.resume(folder);
      }
      first = replica.step();
      cost = train(model, replica, plan.stopAt(), measuredFrom(first, compression), folder);
      last = replica.step();
      if (folder != null && last > first) {
        replica.save(folder);
      }
      if (plan.stages() > 1) {
        score = test(model);
      }
    }
    // A whole model is tested on its own, once closing has given it the exact weights.
    score = score == null ? test(model) : score;
    List<String> hashes =
        world.gather(Call.of("hashes"), Digests.sha256(model.weights())).values().stream()
            .map(HexFormat.of()::formatHex)
            .toList();
    double[] bytes = Tally.sum(world, (double) world.bytesSent(), 1);
    return new TrainingResult(
        compression,
        workload.parameters(),
        hashes.size(),
        plan.stages(),
        batches.stepsInPass(),
        2.0
            * Float.BYTES
            * plan.batch()
            * workload.activations()
            * (plan.stages() - 1)
            / plan.stages(),
        first,
        last,
        score[0],
        score[1],
        hashes,
        bytes[0] / bytes[1],
        cost,
        plan.denseSteps() == 0 ? null : timeDenseSteps(model, last));
  }

  /** A run too short to settle is measured over its second half. */
  private long measuredFrom(long first, Compression compression) {
    // A user's codec may mean anything by an option of that name.
    String warmup = compression.options().getOrDefault("warmup", "");
    long settled =
        Math.max(first, warmup.matches("\\d{1,10}") ? Long.parseLong(warmup) : 0) + SETTLING_STEPS;
    long from = settled < plan.stopAt() ? settled : (first + plan.stopAt()) / 2;
    // A pipeline's first epoch fills its buffers.
    int epoch = batches.stepsInPass();
    return plan.stages() > 1 && epoch < plan.stopAt() ? Math.max(from, epoch) : from;
  }

  private Map<Integer, byte[]> agreeOnThePlan() {
    String remedy = "give every rank the same options and data";
    return world.gather(
        Call.of("train")
            .with(
                "%d of %d steps and %d dense ones of batch %d from seed %d"
                    .formatted(
                        plan.stopAt(), plan.steps(), plan.denseSteps(), plan.batch(), plan.seed()),
                remedy)
            .with(
                plan.checkpoint() == null
                    ? "no checkpoint"
                    : "a checkpoint every " + plan.checkpointEvery() + " steps",
                remedy)
            .with(plan.stages() == 1 ? "a whole model" : plan.stages() + " stages", remedy)
            .with(workload.fingerprint(), remedy),
        new byte[0]);
  }

  /**
   * Accuracy and loss. The replicas share the examples, and start again if one is lost with its
   * share.
   */
  private double[] test(Network model) {
    int size = workload.test().size();
    while (true) {
      long index = world.view().index() / plan.stages();
      int replicas = world.view().members().size() / plan.stages();
      Examples own =
          workload
              .test()
              .slice((int) (index * size / replicas), (int) ((index + 1) * size / replicas));
      Network.Score score = model.score(own);
      double[] totals = Tally.sum(world, score.correct(), score.loss(), own.size());
      if (totals[2] == (double) size * plan.stages()) {
        return new double[] {totals[0] / size, totals[1] / size};
      }
    }
  }

  /** The model has been tested and hashed, so further steps spoil nothing. */
  private StepCost timeDenseSteps(Network model, long done) {
    try (Replica replica = model.attach(world, plan.dense())) {
      uncounted = done - replica.step();
      long settled = replica.step() + DENSE_SETTLING_STEPS;
      return train(model, replica, settled + plan.denseSteps(), settled, null);
    }
  }

  /** Goes by the replica's count, which jumps when this worker joins. */
  private StepCost train(
      Network model, Replica replica, long last, long measuredFrom, @Nullable Path folder) {
    while (replica.step() < Math.min(measuredFrom, last)) {
      step(model, replica, last, folder);
    }
    // A round can end before its last bytes are written, and a barrier cannot. But a joiner would
    // wait for a second one for ever.
    if (!world.settings().isElastic()) {
      world.barrier();
    }
    long from = replica.step();
    long activationBytesBefore = activationBytes(replica);
    int measured = 0;
    double encodeNs = 0;
    double wireNs = 0;
    double decodeNs = 0;
    double frameBytes = 0;
    long bytesBefore = world.bytesSent();
    long siteBytesBefore = world.siteBytesSent();
    long startNs = System.nanoTime();
    for (; replica.step() < last; measured++) {
      step(model, replica, last, folder);
      // A pipeline of one replica has no rounds.
      Round round = replica.lastRound().orElse(null);
      if (round != null) {
        encodeNs += (double) round.encodeTime().toNanos();
        wireNs += (double) round.wireTime().toNanos();
        decodeNs += (double) round.decodeTime().toNanos();
        frameBytes += (double) round.frameBytes();
      }
    }
    double totalNs = (double) (System.nanoTime() - startNs);
    if (plan.replica().shardedWeights().isPresent()) {
      // A sync would count the exact weights' bytes, and give a resumed run other weights to go on
      // from.
      world.barrier();
    } else {
      replica.sync();
    }
    double bytes = (double) (world.bytesSent() - bytesBefore);
    double[] sums =
        Tally.sum(
            world,
            totalNs / 1e6,
            encodeNs / 1e6,
            wireNs / 1e6,
            decodeNs / 1e6,
            bytes,
            frameBytes,
            measured,
            (double) (world.siteBytesSent() - siteBytesBefore),
            (double) (activationBytes(replica) - activationBytesBefore));
    double[] means =
        Arrays.stream(sums).map(sum -> sums[6] == 0 ? Double.NaN : sum / sums[6]).toArray();
    return new StepCost(
        from, measured, means[0], means[1], means[2], means[3], means[4], means[5], means[7],
        means[8]);
  }

  private static long activationBytes(Replica replica) {
    return replica instanceof Pipeline<?> pipeline ? pipeline.activationBytesSent() : 0;
  }

  private void step(Network model, Replica replica, long last, @Nullable Path folder) {
    double loss = model.fit(batches.at(uncounted + replica.step()));
    observer.stepped(uncounted + replica.step(), loss);
    if (folder != null && replica.step() < last && replica.step() % plan.checkpointEvery() == 0) {
      replica.save(folder);
    }
  }
}
