package io.gradwire.training.internal.local;

import io.gradwire.Round;
import io.gradwire.internal.call.FlushRounds;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.GroupGradientReducer;
import io.gradwire.training.internal.modelstate.SyntheticRound;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.SortedMap;
import java.util.TreeMap;

/**
 * Merges the workers' unsent progress into the shared weights of local updates. One round gathers
 * their {@link LocalSgdProgressSketch}es, and further rounds send a byte for each weight.
 *
 * @param adoptGroupState adopts the group's state after a call in which this worker may have joined
 */
record LocalSgdFlush(
    GroupCommunicator world,
    GroupGradientReducer reducer,
    OuterOptimizer outerOptimizer,
    LocalSgdWorkerWeights workerWeights,
    Runnable adoptGroupState) {

  /**
   * Runs the flush. Returns empty if no worker had anything to send.
   *
   * @param othersStepped whether other workers have exchanged since this one last did
   */
  Optional<Round> run(boolean othersStepped) {
    workerWeights.followSharedForFlush(othersStepped);
    while (true) {
      SortedMap<Integer, LocalSgdProgressSketch> sketches = gatherSketches();
      if (sketches.isEmpty() || reducer.flushSlices().isEmpty()) {
        return Optional.empty();
      }
      int rank = world.rank();
      boolean sends =
          sketches.containsKey(rank)
              && LocalSgdProgressSketch.representative(sketches, world.leader()).orElse(rank)
                  == rank;
      Optional<Round> rounds = send(sends);
      if (rounds.isPresent()) {
        workerWeights.onFlushed();
        return rounds;
      }
    }
  }

  /** Returns empty if all senders have been lost. The survivors still have their own weights. */
  private Optional<Round> send(boolean sends) {
    List<Round> rounds = new ArrayList<>();
    for (FlushRounds.Slice slice : reducer.flushSlices()) {
      // The examples drop to 0 if this worker rejoins.
      double weight = sends ? workerWeights.unflushedExamples() : 0;
      Round round =
          reducer.flush(
              slice,
              outerOptimizer.baseline,
              Math.min(weight, RoundContributionMetadata.MAX_WEIGHT));
      outerOptimizer.applyFlush(slice);
      adoptGroupState.run();
      if (round.contributors().isEmpty()) {
        return Optional.empty();
      }
      rounds.add(round);
    }
    return Optional.of(SyntheticRound.combine(rounds));
  }

  /** Also leaves this worker's progress, if it has any, in the tensor of the flush. */
  private SortedMap<Integer, LocalSgdProgressSketch> gatherSketches() {
    LocalSgdProgressSketch sketch = workerWeights.prepareFlush();
    SortedMap<Integer, LocalSgdProgressSketch> sketches = new TreeMap<>();
    world
        .gather(CallSignature.of("flush"), sketch.encode())
        .forEach((rank, bytes) -> sketches.put(rank, LocalSgdProgressSketch.decode(bytes)));
    sketches.values().removeIf(each -> each.examples() == 0);
    adoptGroupState.run();
    return sketches;
  }
}
