package io.gradwire.training.internal.modelstate;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Tensor;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.training.internal.agreement.ByteTensors;
import io.gradwire.training.internal.agreement.ReplicaGroup;
import io.gradwire.training.internal.agreement.TensorDigests;
import io.gradwire.training.internal.checkpoint.CheckpointRestorer;
import io.gradwire.training.internal.checkpoint.RunLineage;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Comparator;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.function.Function;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Makes all replicas equal at the start of training and after a restore. It copies one rank's
 * weights, optimizer state, step and epoch to the others, and its hyperparameters if it has
 * trained. The ranks compare hashes first, and send only what differs.
 */
public final class InitialSync {
  private static final Logger LOG = LoggerFactory.getLogger(InitialSync.class);
  private static final int HASH_BYTES = 32;
  private static final int MAX_HYPERPARAMETER_BYTES = 1 << 20;

  /**
   * What each rank reports about its model. A <i>source</i> is a rank whose model may be copied.
   */
  private record ModelSummary(
      boolean isSource,
      boolean isLeader,
      boolean hasTrained,
      long reducerSteps,
      long configHash,
      int hyperparameterBytes,
      ByteBuffer hyperparametersHash,
      ByteBuffer weightsHash,
      ByteBuffer optimizerHash,
      ByteBuffer position,
      ByteBuffer dataPosition,
      RunLineage lineage) {
    private static final int HASHES_AT = 3 + 2 * Long.BYTES + Integer.BYTES;
    private static final int POSITION_AT = HASHES_AT + 3 * HASH_BYTES;
    private static final int DATA_AT = POSITION_AT + ModelState.POSITION_BYTES + Integer.BYTES;

    static byte[] write(
        ModelState model, boolean isSource, boolean isLeader, long reducerSteps, Tensor values) {
      byte[] lineage = model.lineage().encode();
      byte[] data = isSource ? model.samples().encode() : new byte[0];
      return ByteBuffer.allocate(DATA_AT + data.length + lineage.length)
          .put((byte) (isSource ? 1 : 0))
          .put((byte) (isLeader ? 1 : 0))
          .put((byte) (model.step() > 0 ? 1 : 0))
          .putLong(reducerSteps)
          .putLong(model.describe().hash())
          .putInt((int) values.length())
          .put(TensorDigests.sha256(values))
          .put(TensorDigests.sha256(model.weights()))
          .put(TensorDigests.sha256(model.optimizerState()))
          .put(model.position())
          .putInt(data.length)
          .put(data)
          .put(lineage)
          .array();
    }

    static ModelSummary read(byte[] bytes) {
      ByteBuffer in = ByteBuffer.wrap(Arrays.copyOf(bytes, Math.max(bytes.length, DATA_AT)));
      int dataBytes =
          Math.max(0, Math.min(in.capacity() - DATA_AT, in.getInt(DATA_AT - Integer.BYTES)));
      return new ModelSummary(
          in.get() != 0,
          in.get() != 0,
          in.get() != 0,
          in.getLong(),
          in.getLong(),
          Math.min(MAX_HYPERPARAMETER_BYTES, Math.max(0, in.getInt())),
          in.slice(HASHES_AT, HASH_BYTES),
          in.slice(HASHES_AT + HASH_BYTES, HASH_BYTES),
          in.slice(HASHES_AT + 2 * HASH_BYTES, HASH_BYTES),
          in.slice(POSITION_AT, ModelState.POSITION_BYTES),
          in.slice(DATA_AT, dataBytes),
          CheckpointRestorer.decodeLineage(
              Arrays.copyOfRange(in.array(), DATA_AT + dataBytes, in.capacity())));
    }
  }

  private InitialSync() {}

  /**
   * Copies from the leader if it is a source, and otherwise from the lowest rank that is one. It
   * starts again if that rank is lost meanwhile.
   *
   * @return that rank's {@code reducerSteps}
   */
  public static long run(
      ReplicaGroup world, ModelState model, boolean isSource, long reducerSteps) {
    return run(world, model, isSource, reducerSteps, true);
  }

  /**
   * If {@code sharesOptimizer} is false and all ranks are sources, each keeps its own optimizer.
   */
  static long run(
      ReplicaGroup world,
      ModelState model,
      boolean isSource,
      long reducerSteps,
      boolean sharesOptimizer) {
    while (true) {
      float[] values = ByteTensors.pack(model.hyperparameterTracker().encodeAll());
      SortedMap<Integer, ModelSummary> summaries = new TreeMap<>();
      world
          .gather(
              model.describeStructure(),
              ModelSummary.write(
                  model, isSource, world.isLeader(), reducerSteps, Tensor.wrap(values)))
          .forEach((rank, bytes) -> summaries.put(rank, ModelSummary.read(bytes)));
      int root =
          summaries.keySet().stream()
              .filter(rank -> requireNonNull(summaries.get(rank)).isSource)
              .min(
                  Comparator.<Integer, Boolean>comparing(
                          rank -> !requireNonNull(summaries.get(rank)).isLeader)
                      .thenComparing(rank -> rank))
              .orElseThrow(
                  () ->
                      new IllegalStateException(
                          "every rank that had read the checkpoint is lost; restore it again"));
      ModelSummary source = requireNonNull(summaries.get(root));
      boolean allAreSources = summaries.values().stream().allMatch(ModelSummary::isSource);
      boolean keepsOwnOptimizer = !sharesOptimizer && allAreSources;
      // Before any training, different hyperparameters are a mistake in the ranks' programs.
      boolean adoptsHyperparameters =
          !keepsOwnOptimizer
              && (source.hasTrained || !allAreSources)
              && differ(summaries, ModelSummary::hyperparametersHash);
      if (adoptsHyperparameters) {
        values = Arrays.copyOf(values, source.hyperparameterBytes);
        if (!world.broadcast(Tensor.wrap(values), root)) {
          continue;
        }
        model.hyperparameterTracker().adopt(ByteTensors.unpack(values));
      }
      if (!keepsOwnOptimizer && differ(summaries, ModelSummary::configHash)) {
        world.gather(
            model.hyperparameterTracker().describe(CallSignature.of("attach")), new byte[0]);
      }
      if (differ(summaries, ModelSummary::weightsHash)) {
        LOG.info("The ranks start from different weights, so all take those of rank {}", root);
      }
      if ((!differ(summaries, ModelSummary::weightsHash) || world.broadcast(model.weights(), root))
          && (keepsOwnOptimizer
              || !(adoptsHyperparameters || differ(summaries, ModelSummary::optimizerHash))
              || world.broadcast(model.optimizerState(), root))) {

        model.onOverwritten();
        model.setPosition(bytesOf(source.position));
        model.samples().load(bytesOf(source.dataPosition), model.step(), model.epoch());
        model.setLineage(source.lineage);
        return source.reducerSteps;
      }
    }
  }

  private static byte[] bytesOf(ByteBuffer buffer) {
    byte[] bytes = new byte[buffer.remaining()];
    buffer.get(bytes);
    return bytes;
  }

  private static boolean differ(
      Map<Integer, ModelSummary> summaries, Function<ModelSummary, Object> field) {
    return summaries.values().stream().map(field).distinct().count() > 1;
  }
}
