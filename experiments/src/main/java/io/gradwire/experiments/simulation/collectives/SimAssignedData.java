package io.gradwire.experiments.simulation.collectives;

import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.training.internal.data.SamplePlan;
import io.gradwire.training.internal.data.SampleTracker;
import java.util.List;
import java.util.stream.LongStream;

/**
 * The batches of a simulated worker, from the library's real {@link SampleTracker}. Under local
 * updates it takes the next batch as soon as a round has begun.
 */
final class SimAssignedData {
  final SampleTracker tracker;
  private final int rank;
  private final boolean overlaps;
  private final SimSampleChecker checker;
  private int joinView;
  private SimSampleChecker.Batch taken = new SimSampleChecker.Batch(0, 0, List.of());
  private SimSampleChecker.Batch inRound = taken;

  SimAssignedData(int rank, boolean overlaps, SimSampleChecker checker) {
    this.rank = rank;
    this.overlaps = overlaps;
    this.checker = checker;
    tracker = new SampleTracker(rank, List.of(), 0, 0);
    tracker.share(new SamplePlan(SimSampleChecker.SAMPLES, 2, 1, 1, overlaps ? 2 : 1), 0);
  }

  private void takeBatch() {
    List<Long> samples = LongStream.of(tracker.takeBatch()).boxed().toList();
    taken = new SimSampleChecker.Batch(joinView, tracker.knownEpoch(), samples);
  }

  void beginReduction() {
    if (!overlaps || taken.samples().isEmpty()) {
      tracker.refresh();
      takeBatch();
    }
    tracker.onBatchTrained();
    tracker.beginRound();
    inRound = taken;
    if (overlaps) {
      takeBatch();
    }
  }

  void onContribution(long round) {
    checker.onContribution(round, rank, inRound);
  }

  /** The batch in hand was for the weights from before the join. */
  void onJoined(int view) {
    joinView = view;
    taken = new SimSampleChecker.Batch(view, 0, List.of());
  }

  void onReduction(RoundResult result, List<Integer> contributors) {
    checker.onReduction(result, contributors);
    if (tracker.isEpochTrained()) {
      tracker.startEpoch(tracker.knownEpoch() + 1, 0);
    }
  }
}
