package io.gradwire.training.internal.local;

import io.gradwire.Round;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.call.FlushRounds;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundContribution;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.GroupGradientReducer;
import io.gradwire.training.internal.modelstate.CombinedRound;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.function.DoubleSupplier;

/**
 * Merges the workers' unsent progress into the shared weights of local updates. One round gathers
 * their {@link ProgressSketch}es, and further rounds send a byte for each weight.
 *
 * @param adoptGroupState adopts the group's state after a call in which this worker may have joined
 */
record LocalSgdFlush(
    GroupCommunicator world,
    GroupGradientReducer reducer,
    OuterOptimizer outerOptimizer,
    WorkerWeights workerWeights,
    Runnable adoptGroupState) {

  /**
   * Runs the flush. Returns empty if no worker had anything to send.
   *
   * @param examples gives this worker's examples since the last flush, which drop to 0 if it
   *     rejoins
   */
  Optional<Round> run(DoubleSupplier examples) {
    while (true) {
      SortedMap<Integer, ProgressSketch> sketches = gatherSketches(examples.getAsDouble());
      if (sketches.isEmpty() || reducer.flushSlices().isEmpty()) {
        return Optional.empty();
      }
      int rank = world.rank();
      boolean sends =
          sketches.containsKey(rank)
              && ProgressSketch.representative(sketches, world.leader()).orElse(rank) == rank;
      Optional<Round> rounds = send(() -> sends ? examples.getAsDouble() : 0);
      if (rounds.isPresent()) {
        return rounds;
      }
    }
  }

  /** Returns empty if all senders have been lost. The survivors still have their own weights. */
  private Optional<Round> send(DoubleSupplier weight) {
    List<Round> rounds = new ArrayList<>();
    for (FlushRounds.Slice slice : reducer.flushSlices()) {
      Round round =
          reducer.flush(
              slice,
              outerOptimizer.change(),
              Math.min(weight.getAsDouble(), RoundContribution.MAX_WEIGHT));
      outerOptimizer.applyFlush(slice);
      adoptGroupState.run();
      if (round.contributors().isEmpty()) {
        return Optional.empty();
      }
      rounds.add(round);
    }
    return Optional.of(new CombinedRound(rounds));
  }

  /** Also leaves this worker's progress, if it has any, in {@link OuterOptimizer#change}. */
  private SortedMap<Integer, ProgressSketch> gatherSketches(double examples) {
    ProgressSketch sketch = ProgressSketch.NONE;
    if (examples > 0) {
      Tensor currentWeights = workerWeights.read();
      outerOptimizer.prepareFlush(currentWeights);
      sketch = outerOptimizer.sketch(currentWeights, examples);
    }
    SortedMap<Integer, ProgressSketch> sketches = new TreeMap<>();
    world
        .gather(CallSignature.of("flush"), sketch.encode())
        .forEach((rank, bytes) -> sketches.put(rank, ProgressSketch.decode(bytes)));
    sketches.values().removeIf(each -> each.examples() == 0);
    adoptGroupState.run();
    return sketches;
  }
}
