package io.gradwire.experiments.train.run;

import io.gradwire.Communicator;
import io.gradwire.compress.Compression;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.experiments.data.ExampleSet;
import io.gradwire.experiments.report.MeasurementGatherer;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.DenseExchange;
import io.gradwire.internal.exchange.SignatureField;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.server.Receipt;
import io.gradwire.server.internal.config.ConsistencyMode;
import io.gradwire.training.ActivationOptions;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.internal.agreement.TensorDigests;
import io.gradwire.training.internal.replica.AssignedBatches;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HexFormat;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/**
 * One rank's part of {@code train}: trains a workload, times its steps and evaluates the result.
 */
public final class TrainingRun {
  /** These first steps are not measured, because the JIT compiler and TCP are still warming up. */
  private static final int SETTLING_STEPS = 20;

  private static final int DENSE_SETTLING_STEPS = 1;
  private static final int DGC_SETTLING_STEPS = 8;

  /** Called after each step, including the comparison steps after training. */
  public interface Observer {
    void onStep(long step, double loss);
  }

  /** Called before each step of the training itself. */
  public interface BatchObserver {
    void onBatch(long epoch, long step, ExampleSet batch);
  }

  private final Communicator world;
  private final WorkerSettings settings;
  private final long minStepNs;
  private final TrainingWorkload workload;
  private final TrainingPlan plan;
  private final Observer observer;
  private final BatchSampler batches;
  private final LearningCurveRecorder curve;

  /**
   * Whether workers step at their own pace (ssp or async). The replica's step count then includes
   * the other workers' progress.
   */
  private final boolean asynchronous;

  /**
   * The steps taken before the current replica began counting. A new DJL trainer starts again from
   * 0.
   */
  private long stepOffset;

  private long nextBatch;

  /** The batches that the replica assigns, or null while they come from the sampler. */
  private @Nullable Iterator<long[]> assigned;

  private BatchObserver batchObserver = (epoch, step, batch) -> {};
  private int maxLead;
  private long nextStepDueNs = System.nanoTime();

  /** {@code minStepTime} slows this worker down, so that no step takes less. */
  public TrainingRun(
      Communicator world,
      TrainingWorkload workload,
      TrainingPlan plan,
      Duration minStepTime,
      Observer observer) {
    plan.validate(workload, world.size());
    this.world = world;
    this.workload = workload;
    this.plan = plan;
    this.observer = observer;
    settings = WorkerContext.of(world).settings();
    asynchronous = !ConsistencyMode.parse(settings.serverSettings().consistency()).isSync();
    minStepNs = minStepTime.toNanos();
    batches = BatchSampler.of(workload, plan, world.rank(), world.size());
    curve = new LearningCurveRecorder(plan, workload, world::bytesSent);
  }

  /** The total number of steps in a plan, including the comparison steps. */
  public static long totalSteps(TrainingPlan plan) {
    return (long) plan.stopAt()
        + (plan.denseSteps() == 0 ? 0 : plan.denseSteps() + DENSE_SETTLING_STEPS)
        + (plan.dgcSteps() == 0 ? 0 : plan.dgcSteps() + DGC_SETTLING_STEPS);
  }

  public void observeBatches(BatchObserver next) {
    batchObserver = next;
  }

  public TrainingResult run() {
    try (TrainableModel model = workload.createModel(plan, world.rank())) {
      return run(model);
    }
  }

  /** Trains a model that the caller has created from the workload and the plan. */
  public TrainingResult run(TrainableModel model) {
    try (MeasurementGatherer group = MeasurementGatherer.of(world)) {
      group.checkAtStart(describePlan());
      return run(group, model);
    }
  }

  private TrainingResult run(MeasurementGatherer group, TrainableModel model) {
    Path folder = plan.checkpoint();
    StepCost cost;
    Compression compression;
    long first;
    long last;
    TestSetEvaluator evaluator =
        new TestSetEvaluator(group, world.rank(), workload.test(), plan.stages());
    TestSetEvaluator.TestMetrics metrics = null;
    try (Replica replica = model.attach(world, plan.replica(), plan.pipeline())) {
      compression = replica.compression();
      if (folder != null) {
        replica.resume(folder);
      }
      first = replica.step();
      nextBatch = first;
      assigned = assignDataIfElastic(replica);
      curve.begin(first);
      cost = train(group, model, replica, plan.stopAt(), measuredFrom(first, compression), folder);
      assigned = null;
      batchObserver = (epoch, step, batch) -> {};
      last = replica.step();
      if (folder != null && last > first) {
        replica.save(folder);
      }
      if (plan.stages() > 1) {
        metrics = evaluator.evaluate(model);
      }
    }
    curve.end();
    // A model without stages is evaluated after the replica closes, which gives it the exact
    // weights.
    metrics = metrics == null ? evaluator.evaluate(model) : metrics;
    List<String> hashes =
        group
            .gather(CallSignature.of("hashes"), TensorDigests.sha256(model.weights()))
            .values()
            .stream()
            .map(HexFormat.of()::formatHex)
            .toList();
    List<double[]> totals = group.gather((double) world.bytesSent(), maxLead);
    StepCost dgc = timeBaseline(group, model, last, "dgc", DGC_SETTLING_STEPS, plan.dgcSteps());
    long done = last + (dgc == null ? 0 : DGC_SETTLING_STEPS + plan.dgcSteps());
    StepCost dense =
        timeBaseline(group, model, done, "none", DENSE_SETTLING_STEPS, plan.denseSteps());
    List<LearningCurvePoint> points = curve.evaluate(group, evaluator, model, metrics);
    return new TrainingResult(
        compression,
        plan.stages(),
        batches.stepsPerEpoch(),
        denseBytes(hashes.size()),
        first,
        last,
        metrics.accuracy(),
        metrics.loss(),
        hashes,
        totals.stream().mapToDouble(each -> each[0]).average().orElseThrow(),
        totals.stream().mapToInt(each -> (int) each[1]).max().orElseThrow(),
        cost,
        dense,
        dgc,
        points,
        group.isReporter());
  }

  /** In an elastic job, the workers that are there share each epoch, and the replica saves. */
  private @Nullable Iterator<long[]> assignDataIfElastic(Replica replica) {
    if (!settings.isElastic()
        || settings.serverSettings().hasServers()
        || plan.stages() > 1
        || workload.shards().size() > 1) {
      return null;
    }
    AssignedBatches data =
        (AssignedBatches) replica.assignData(workload.train().size(), plan.batch(), plan.seed());
    Path folder = plan.checkpoint();
    if (folder != null) {
      data.saveEvery(plan.checkpointEvery(), folder);
    }
    return data.untilStep(plan.stopAt()).iterator();
  }

  /** Waiting for an assigned batch may take this worker to the last step. */
  private boolean hasBatch() {
    return assigned == null || assigned.hasNext();
  }

  /** Assigned batches make the sync themselves, when they run out. */
  private void syncAtEnd(Replica replica) {
    if (assigned == null || assigned.hasNext()) {
      replica.sync();
    }
  }

  /** The bytes that a worker would send, and also receive, in a step without compression. */
  private double denseBytes(int workers) {
    long gradientBytes = Float.BYTES * workload.parameters() / plan.stages();
    return settings.serverSettings().hasServers()
        ? gradientBytes
        : DenseExchange.bytesSent(gradientBytes, workers / plan.stages())
            + plan.exactActivationBytes(workload);
  }

  /**
   * The step after which measuring starts. A run too short to warm up is measured over its second
   * half.
   */
  private long measuredFrom(long first, Compression compression) {
    // In a user's codec, an option of this name need not be a number.
    String warmup = compression.options().getOrDefault("warmup", "");
    long settled =
        Math.max(first, warmup.matches("\\d{1,10}") ? Long.parseLong(warmup) : 0) + SETTLING_STEPS;
    long from = settled < plan.stopAt() ? settled : (first + plan.stopAt()) / 2;
    // Skip a pipeline's first epoch, which fills its activation buffers.
    int epoch = batches.stepsPerEpoch();
    return plan.stages() > 1 && epoch < plan.stopAt() ? Math.max(from, epoch) : from;
  }

  private CallSignature describePlan() {
    return CallSignature.of("train")
        .with(SignatureField.OPTION, "--stop-at", plan.stopAt())
        .with(SignatureField.OPTION, "--steps", plan.steps())
        .with(SignatureField.OPTION, "--dense-steps", plan.denseSteps())
        .with(SignatureField.OPTION, "--batch", plan.batch())
        .with(SignatureField.OPTION, "--seed", plan.seed())
        .with(SignatureField.OPTION, "--checkpoint", plan.checkpoint() != null)
        .with(
            SignatureField.OPTION,
            "--checkpoint-every",
            plan.checkpoint() == null ? 0 : plan.checkpointEvery())
        .with(SignatureField.OPTION, "--stages", plan.stages())
        .with(SignatureField.OPTION, "--eval-every", plan.evalEvery())
        .with(SignatureField.MODEL_DETAIL, workload.fingerprint());
  }

  /**
   * Times steps under another spec, for comparison. The model has already been evaluated and
   * hashed, so these steps do not affect the result.
   */
  private @Nullable StepCost timeBaseline(
      MeasurementGatherer group,
      TrainableModel model,
      long done,
      String spec,
      int settling,
      int steps) {
    if (steps == 0) {
      return null;
    }
    Compression none = Compression.parse("none");
    PipelineOptions stages = plan.pipeline();
    stages = stages == null ? null : stages.activations(ActivationOptions.of(none)).gradients(none);
    try (Replica replica = model.attach(world, ReplicaOptions.of(spec), stages)) {
      stepOffset = done - replica.step();
      long settled = replica.step() + settling;
      return train(group, model, replica, settled + steps, settled, null);
    }
  }

  /**
   * Trains until the replica's step count reaches {@code last}. That count jumps when this worker
   * joins.
   */
  private StepCost train(
      MeasurementGatherer group,
      TrainableModel model,
      Replica replica,
      long last,
      long measuredFrom,
      @Nullable Path folder) {
    while (replica.step() < Math.min(measuredFrom, last) && hasBatch()) {
      step(model, replica, last, folder);
    }
    boolean usesServers = settings.serverSettings().hasServers();
    // A round can return before its last bytes are written, and a barrier waits for them. An
    // elastic job skips it, because a joiner would wait for ever in a barrier that the others have
    // passed. With servers, the reply shows that everything was written.
    if (!usesServers && !settings.isElastic()) {
      world.barrier();
    }
    StepCostMeter meter = new StepCostMeter(world, replica);
    while (replica.step() < last && hasBatch()) {
      step(model, replica, last, folder);
      meter.onStep();
    }
    if (usesServers) {
      // Stop first, because a sync may pull the whole model.
      meter.stop();
      replica.sync();
    } else if (plan.replica().shardedWeights().isPresent()) {
      // Do not sync: that would count the bytes of the exact weights, and a resumed run would
      // continue from different weights.
      world.barrier();
      meter.stop();
    } else if (LocalSgdSpec.of(replica.compression()).isPresent()) {
      // A sync flushes all unsent progress. Those bytes count for the run, but not for any step.
      if (!settings.isElastic()) {
        world.barrier();
      }
      meter.stop();
      syncAtEnd(replica);
    } else {
      syncAtEnd(replica);
      meter.stop();
    }
    return meter.aggregate(group, (double) plan.batch() / plan.stages());
  }

  private void awaitNextStep() {
    try {
      TimeUnit.NANOSECONDS.sleep(nextStepDueNs - System.nanoTime());
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new IllegalStateException("training was interrupted", e);
    }
    nextStepDueNs = System.nanoTime() + minStepNs;
  }

  private void step(TrainableModel model, Replica replica, long last, @Nullable Path folder) {
    awaitNextStep();
    long before = replica.step();
    long number = asynchronous ? nextBatch++ : stepOffset + before;
    ExampleSet batch =
        assigned == null ? batches.batchAt(number) : workload.train().select(assigned.next());
    batchObserver.onBatch(
        assigned == null ? number / batches.stepsPerEpoch() : replica.epoch(), before, batch);
    double loss = model.fit(batch);
    if (replica.lastRound().orElse(null) instanceof Receipt receipt) {
      maxLead = Math.max(maxLead, receipt.lead());
    }
    curve.onStep(replica.step(), model);
    observer.onStep(stepOffset + Math.min(last, replica.step()), loss);
    int every = plan.checkpointEvery();
    // The other workers' steps may move the count past a multiple without landing on it.
    boolean due =
        asynchronous ? replica.step() / every > before / every : replica.step() % every == 0;
    if (folder != null && assigned == null && replica.step() < last && due) {
      replica.save(folder);
    }
  }
}
