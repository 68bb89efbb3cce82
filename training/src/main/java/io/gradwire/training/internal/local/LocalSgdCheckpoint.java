package io.gradwire.training.internal.local;

import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.GroupGradientReducer;
import io.gradwire.training.internal.agreement.ReplicaGroup;
import io.gradwire.training.internal.agreement.TensorDigests;
import io.gradwire.training.internal.checkpoint.CheckpointFileName;
import io.gradwire.training.internal.modelstate.ModelState;
import io.gradwire.training.internal.modelstate.ReducerResiduals;
import io.gradwire.training.internal.modelstate.ReplicaCheckpoint;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.SortedMap;

/**
 * The checkpoint contents under local updates. To a full replica's entries it adds the shared
 * weights in fp32, the outer momentum, and the residuals. Those residuals are changes of weights,
 * so they are stored under a prefix where no gradient reducer will load them.
 */
final class LocalSgdCheckpoint extends ReplicaCheckpoint {

  private static final String PREFIX = "local/";

  private final OuterOptimizer outerOptimizer;

  LocalSgdCheckpoint(
      GroupCommunicator world,
      GroupGradientReducer reducer,
      OuterOptimizer outerOptimizer,
      ModelState model) {
    super(
        ReplicaGroup.of(world),
        model,
        new ReducerResiduals(world, reducer, PREFIX, outerOptimizer::save),
        Commonality.SAME_WEIGHTS);
    this.outerOptimizer = outerOptimizer;
  }

  @Override
  public void requireCompatible(CheckpointFileName file, CheckpointEntryReader in) {
    super.requireCompatible(file, in);
    if (OuterOptimizer.isIn(in)) {
      outerOptimizer.requireCompatible(in);
    }
  }

  @Override
  public void load(Selection selection) {
    super.load(selection);
    outerOptimizer.startFrom(model.weights());
    CheckpointEntryReader anyFile = selection.anyFile();
    boolean saved = anyFile != null && OuterOptimizer.isIn(anyFile);
    if (anyFile != null && saved) {
      outerOptimizer.load(anyFile);
    }
    byte[] hash = TensorDigests.sha256(outerOptimizer.state());
    byte[] ownMessage =
        ByteBuffer.allocate(1 + hash.length).put((byte) (saved ? 1 : 0)).put(hash).array();
    while (true) {
      SortedMap<Integer, byte[]> messages = group.gather(CallSignature.of("restore"), ownMessage);
      int root =
          messages.keySet().stream()
              .filter(rank -> Arrays.compare(messages.get(rank), new byte[] {1}) > 0)
              .findFirst()
              .orElse(messages.firstKey());
      if (messages.values().stream().allMatch(message -> Arrays.equals(message, ownMessage))
          || group.broadcast(outerOptimizer.state(), root)) {
        return;
      }
    }
  }
}
