package io.gradwire.experiments.simulation.collectives;

import static io.gradwire.experiments.invariants.InvariantViolation.check;

import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.experiments.invariants.ObservedRoundResult;
import io.gradwire.experiments.invariants.RoundChecker;
import io.gradwire.experiments.invariants.VerifiableSums;
import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.internal.call.CallContext;
import io.gradwire.internal.call.CollectiveOp;
import io.gradwire.internal.call.ReducerCore;
import io.gradwire.internal.call.ReducerRegistry;
import io.gradwire.internal.call.ReplicatedState;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundInput;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.protocol.PendingCall;
import io.gradwire.training.adapter.OptimizerTraits;
import io.gradwire.training.internal.checkpoint.CheckpointRetention;
import io.gradwire.training.internal.local.LocalSgdSettings;
import java.util.Arrays;
import java.util.SplittableRandom;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;

/**
 * The collective calls of one simulated worker, which are reductions of its model's gradient and
 * exact sums. It passes what goes into each call and what comes out to the {@link SimGroupChecker}.
 */
final class SimWorkerCalls {
  private static final KernelChoice SCALAR = new KernelChoice("scalar", 1);

  final ReducerRegistry reducers = new ReducerRegistry(SCALAR);
  final CallContext context;
  private final int rank;
  private final SplittableRandom random;
  private final SimWorkerCallMix workload;
  private final SimGroupChecker group;
  private final RoundChecker.WorkerHistory history;
  private final BooleanSupplier skipsWeights;
  private final Kernels kernels = SCALAR.open();
  private final SimGroupModel model;
  private final ReplicatedState sharedState;
  private final ReducerCore reducer;
  private final SimAssignedData data;
  private final CheckpointRetention retention = new CheckpointRetention();
  private @Nullable Call lastFinished;
  private int block;

  /** Whether this worker has joined with a plain reducer, and continues with its old weights. */
  private boolean lacksWeights;

  SimWorkerCalls(
      SimProcess process,
      SimWorkerCallMix workload,
      SimGroupChecker group,
      BooleanSupplier skipsWeights) {
    this.workload = workload;
    this.group = group;
    this.skipsWeights = skipsWeights;
    rank = process.machine;
    random = process.network.random;
    history = group.rounds.newWorker(rank);
    block = group.gradients.newBlock();
    Compression compression = Compression.parse(workload.spec());
    Layout layout = Layout.flat(workload.gradientLength());
    if (workload.isLocal()) {
      LocalSgdSettings local =
          LocalSgdSettings.derive(compression, layout, OptimizerTraits.UNKNOWN, group.size());
      reducer = reducers.open("model", layout, local.spec().deltaCodec(), rank, group.size());
      model = new SimLocalSgdModel(local, layout, reducer.state().codec(), kernels);
    } else {
      reducer =
          reducers.open("model", layout, CodecSpec.parse(workload.spec()), rank, group.size());
      model = new SimGroupSyncModel(workload.gradientLength());
    }
    sharedState = model.sharedState();
    reducer.setSaveVote(retention);
    data = new SimAssignedData(rank, workload.isLocal(), group.samples);
    if (!workload.plainReducer()) {
      reducer.attachModel(sharedState);
      reducer.setSampleCounter(data.tracker);
    }
    context =
        CallContext.uncompressed(rank, group.size(), kernels)
            .withCompression(Compression.parse(workload.sumSpec()));
  }

  long nextRound() {
    return history.nextRound();
  }

  boolean lacksWeights() {
    return lacksWeights;
  }

  Call newSum() {
    return new SumCall();
  }

  Call newReduction() {
    return new ReductionCall();
  }

  /** Records that the last result can no longer be redone without this worker. */
  void confirmLastRound() {
    history.confirmLastRound();
    if (lastFinished != null) {
      lastFinished.onConfirmed();
    }
  }

  void recordFinalResiduals() {
    group.gradients.recordFinalResiduals(block, reducers);
  }

  void close() {
    reducers.closeAll();
    kernels.close();
  }

  /** One call, from its input to the check of its result. */
  abstract class Call implements PendingCall {
    abstract CollectiveOp operation();

    abstract boolean isJoinPoint();

    /** Checks and applies the result. */
    abstract ObservedRoundResult read(RoundResult result, Round round);

    void onContribution() {}

    void onConfirmed() {}

    @Override
    public CallSignature baseSignature() {
      return operation().baseSignature();
    }

    @Override
    public RoundInput prepare(boolean stale) {
      RoundInput input = operation().prepare(stale);
      if (input.contribution().contributes()) {
        onContribution();
      }
      return input;
    }

    final void finish(RoundResult result) {
      Round round = operation().finish(result, 0);
      ObservedRoundResult report = read(result, round);
      group.onRound(report, result.view());
      check(
          round.joined().contains(rank) != round.contributors().contains(rank)
              || (workload.plainReducer() && report.joined() && this instanceof SumCall),
          "a member was left out, or a joiner's stale tensor was not");
      if (report.joined()) {
        group.log("rank " + rank + " joins in round " + round.number());
        data.onJoined(result.view());
        block = group.gradients.newBlock();
      } else {
        confirmLastRound();
      }
      history.onRound(report);
      lastFinished = this;
    }

    /** The hash also covers the weights, unless a plain reducer leaves them to the program. */
    final ObservedRoundResult report(RoundResult result, Round round, float[] data, int wrong) {
      long weights = workload.plainReducer() ? 0 : sharedState.checksum();
      return new ObservedRoundResult(
          round.number(),
          result.joinedRanks().contains(rank),
          wrong,
          31 * (31 * weights + Arrays.hashCode(data)) + round.joined().hashCode(),
          0,
          round.contributors(),
          result.ranks());
    }
  }

  private final class SumCall extends Call {
    private final SimSummingCollective summing;

    SumCall() {
      float[] input = new float[workload.sumLength()];
      VerifiableSums.fill(input, rank, nextRound());
      summing = new SimSummingCollective(workload.sum(), context, input);
    }

    @Override
    CollectiveOp operation() {
      return summing.call;
    }

    @Override
    boolean isJoinPoint() {
      return workload.joinsAtSums();
    }

    @Override
    ObservedRoundResult read(RoundResult result, Round round) {
      float[] sum = summing.sum();
      return report(
          result, round, sum, VerifiableSums.countWrong(sum, round.number(), round.contributors()));
    }
  }

  private final class ReductionCall extends Call {
    private final CollectiveOp operation;
    private final int contributed;
    private final long checksumAtGradient;
    private Runnable recordDelivery = () -> {};

    ReductionCall() {
      float[] values = new float[LostGradientChecker.BLOCK_LENGTH];
      for (int i = 0; i < values.length; i++) {
        values[i] = 1 + random.nextInt(9);
      }
      contributed = model.prepare(block, values);
      data.beginReduction();
      checksumAtGradient = sharedState.checksum();
      operation = reducer.step(sharedState.gradient(), 1, 1, call -> call);
    }

    @Override
    CollectiveOp operation() {
      return operation;
    }

    @Override
    boolean isJoinPoint() {
      return true;
    }

    /** A worker that catches up may have had its model replaced since it computed the gradient. */
    @Override
    void onContribution() {
      check(
          !lacksWeights && sharedState.checksum() == checksumAtGradient,
          "a worker contributed a gradient of stale weights");
      group.gradients.recordContribution(block, contributed);
      data.onContribution(nextRound());
    }

    @Override
    ObservedRoundResult read(RoundResult result, Round round) {
      model.applyResult(round);
      data.onReduction(result, round.contributors());
      group.disks.save(rank, retention, reducer.state().steps(), result.ranks());
      if (round.joined().contains(rank)) {
        // With a plain reducer the program must now fetch the weights in its own way.
        lacksWeights = workload.plainReducer() && skipsWeights.getAsBoolean();
        if (!lacksWeights) {
          reducers.staleWeightGuard().markCurrent(reducer.name());
        }
      }
      float[] mean = model.lastResult();
      recordDelivery = () -> group.gradients.recordDelivery(round, mean);
      return report(result, round, mean, 0);
    }

    @Override
    void onConfirmed() {
      recordDelivery.run();
    }
  }
}
