package io.gradwire.training.internal;

import static java.util.Objects.requireNonNull;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.function.Function;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Gives every rank one rank's weights, optimizer state and counts. Only what differs is sent. */
final class EqualStart {
  private static final Logger LOG = LoggerFactory.getLogger(EqualStart.class);
  private static final int HASH_BYTES = 32;

  /** What a rank says of its model. */
  private record Note(
      boolean isSource,
      long reducerSteps,
      ByteBuffer weights,
      ByteBuffer optimizer,
      ByteBuffer position) {
    static Note read(byte[] bytes) {
      int hashesAt = 1 + Long.BYTES;
      int positionAt = hashesAt + 2 * HASH_BYTES;
      ByteBuffer in = ByteBuffer.wrap(Arrays.copyOf(bytes, Math.max(bytes.length, positionAt)));
      return new Note(
          in.get() != 0,
          in.getLong(),
          in.slice(hashesAt, HASH_BYTES),
          in.slice(hashesAt + HASH_BYTES, HASH_BYTES),
          in.slice(positionAt, in.capacity() - positionAt));
    }
  }

  private EqualStart() {}

  /**
   * Copies from the lowest rank that is a source, and starts again if that is lost on the way.
   *
   * @return that rank's {@code reducerSteps}
   */
  static long run(Company world, ModelState model, boolean isSource, long reducerSteps) {
    return run(world, model, isSource, reducerSteps, true);
  }

  /** Without {@code oneOptimizer}, ranks keep their own optimizers' states if all are sources. */
  static long run(
      Company world, ModelState model, boolean isSource, long reducerSteps, boolean oneOptimizer) {
    while (true) {
      byte[] position = model.position();
      ByteBuffer own =
          ByteBuffer.allocate(1 + Long.BYTES + 2 * HASH_BYTES + position.length)
              .put((byte) (isSource ? 1 : 0))
              .putLong(reducerSteps);
      own.put(Digests.sha256(model.weights()))
          .put(Digests.sha256(model.optimizerState()))
          .put(position);
      SortedMap<Integer, Note> notes = new TreeMap<>();
      world
          .gather(model.describe(), own.array())
          .forEach((rank, bytes) -> notes.put(rank, Note.read(bytes)));
      int root =
          notes.keySet().stream()
              .filter(rank -> requireNonNull(notes.get(rank)).isSource)
              .findFirst()
              .orElseThrow(
                  () ->
                      new IllegalStateException(
                          "every rank that had read the checkpoint is lost; restore it again"));
      if (differ(notes, Note::weights)) {
        LOG.info("The ranks start from different weights, so all take those of rank {}", root);
      }
      boolean keepsOwn = !oneOptimizer && notes.values().stream().allMatch(Note::isSource);
      if ((!differ(notes, Note::weights) || world.broadcast(model.weights(), root))
          && (keepsOwn
              || !differ(notes, Note::optimizer)
              || world.broadcast(model.optimizerState(), root))) {
        Note source = requireNonNull(notes.get(root));
        byte[] theirs = new byte[source.position.remaining()];
        source.position.get(theirs);
        model.overwritten();
        model.setPosition(theirs);
        return source.reducerSteps;
      }
    }
  }

  private static boolean differ(Map<Integer, Note> notes, Function<Note, ByteBuffer> hash) {
    return notes.values().stream().map(hash).distinct().count() > 1;
  }
}
