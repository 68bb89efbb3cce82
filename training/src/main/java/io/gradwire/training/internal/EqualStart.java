package io.gradwire.training.internal;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Tensor;
import io.gradwire.internal.exchange.Call;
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

/** Makes all replicas equal at the start of training and after a restore. It copies one rank's weights, optimizer state, step and epoch to the others, and its hyperparameters if it has trained. The ranks compare hashes first, and send only what differs. */
final class EqualStart {
  private static final Logger LOG = LoggerFactory.getLogger(EqualStart.class);
  private static final int HASH_BYTES = 32;
  private static final int MAX_HYPERPARAMETER_BYTES = 1 << 20;

  /** What each rank reports about its model. A <i>source</i> is a rank whose model may be copied. */
  private record Note(
      boolean isSource,
      boolean leads,
      boolean hasTrained,
      long reducerSteps,
      long description,
      int hyperparameterBytes,
      ByteBuffer hyperparameters,
      ByteBuffer weights,
      ByteBuffer optimizer,
      ByteBuffer position,
      RunLineage lineage) {
    private static final int HASHES_AT = 3 + 2 * Long.BYTES + Integer.BYTES;
    private static final int POSITION_AT = HASHES_AT + 3 * HASH_BYTES;
    private static final int LINEAGE_AT = POSITION_AT + ModelState.POSITION_BYTES;

    static byte[] write(
        ModelState model, boolean isSource, boolean leads, long reducerSteps, Tensor values) {
      byte[] lineage = model.lineage().encode();
      return ByteBuffer.allocate(LINEAGE_AT + lineage.length)
          .put((byte) (isSource ? 1 : 0))
          .put((byte) (leads ? 1 : 0))
          .put((byte) (model.step() > 0 ? 1 : 0))
          .putLong(reducerSteps)
          .putLong(model.describe().signature())
          .putInt((int) values.length())
          .put(Digests.sha256(values))
          .put(Digests.sha256(model.weights()))
          .put(Digests.sha256(model.optimizerState()))
          .put(model.position())
          .put(lineage)
          .array();
    }

    static Note read(byte[] bytes) {
      ByteBuffer in = ByteBuffer.wrap(Arrays.copyOf(bytes, Math.max(bytes.length, LINEAGE_AT)));
      return new Note(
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
          CheckpointReader.lineageIn(Arrays.copyOfRange(in.array(), LINEAGE_AT, in.capacity())));
    }
  }

  private EqualStart() {}

  /**
   * Copies from the leader if it is a source, and otherwise from the lowest rank that is one. It starts again if that rank is lost meanwhile.
   * @return that rank's {@code reducerSteps}
   */
  static long run(Company world, ModelState model, boolean isSource, long reducerSteps) {
    return run(world, model, isSource, reducerSteps, true);
  }

  /** If {@code sharesOptimizer} is false and all ranks are sources, each keeps its own optimizer. */
  static long run(
      Company world, ModelState model, boolean isSource, long reducerSteps, boolean oneOptimizer) {
    while (true) {
      float[] values = widen(model.hyperparameters().all());
      SortedMap<Integer, Note> notes = new TreeMap<>();
      world
          .gather(
              model.describeStructure(),
              Note.write(model, isSource, world.leads(), reducerSteps, Tensor.wrap(values)))
          .forEach((rank, bytes) -> notes.put(rank, Note.read(bytes)));
      int root =
          notes.keySet().stream()
              .filter(rank -> requireNonNull(notes.get(rank)).isSource)
              .min(
                  Comparator.<Integer, Boolean>comparing(
                          rank -> !requireNonNull(notes.get(rank)).leads)
                      .thenComparing(rank -> rank))
              .orElseThrow(
                  () ->
                      new IllegalStateException(
                          "every rank that had read the checkpoint is lost; restore it again"));
      Note source = requireNonNull(notes.get(root));
      boolean allAreSources = notes.values().stream().allMatch(Note::isSource);
      boolean keepsOwn = !oneOptimizer && allAreSources;
      // Before any training, different hyperparameters are a mistake in the ranks' programs.
      boolean adopts =
          !keepsOwn
              && (source.hasTrained || !allAreSources)
              && differ(notes, Note::hyperparameters);
      if (adopts) {
        values = Arrays.copyOf(values, source.hyperparameterBytes);
        if (!world.broadcast(Tensor.wrap(values), root)) {
          continue;
        }
        model.hyperparameters().adopt(narrow(values));
      }
      if (!keepsOwn && differ(notes, Note::description)) {
        world.gather(model.hyperparameters().describe(Call.of("attach")), new byte[0]);
      }
      if (differ(notes, Note::weights)) {
        LOG.info("The ranks start from different weights, so all take those of rank {}", root);
      }
      if ((!differ(notes, Note::weights) || world.broadcast(model.weights(), root))
          && (keepsOwn
              || !(adopts || differ(notes, Note::optimizer))
              || world.broadcast(model.optimizerState(), root))) {
        byte[] theirs = new byte[source.position.remaining()];
        source.position.get(theirs);
        model.overwritten();
        model.setPosition(theirs);
        model.setLineage(source.lineage);
        return source.reducerSteps;
      }
    }
  }

  /** A broadcast takes only tensors, so each byte is sent as a float. */
  private static float[] widen(byte[] bytes) {
    float[] values = new float[bytes.length];
    for (int i = 0; i < bytes.length; i++) {
      values[i] = bytes[i];
    }
    return values;
  }

  private static byte[] narrow(float[] values) {
    byte[] bytes = new byte[values.length];
    for (int i = 0; i < values.length; i++) {
      bytes[i] = (byte) values[i];
    }
    return bytes;
  }

  private static boolean differ(Map<Integer, Note> notes, Function<Note, Object> field) {
    return notes.values().stream().map(field).distinct().count() > 1;
  }
}
