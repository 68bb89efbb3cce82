package io.gradwire.training.internal.local;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Collection;
import java.util.Comparator;
import java.util.Map;
import java.util.Optional;
import java.util.SortedMap;

/**
 * What each worker sends at the barrier that ends a sync under local updates.
 *
 * @param follows whether the worker is here only for lack of a batch, and has no wish of its own
 * @param justJoined whether the worker joined the group during this sync, and so may have been
 *     heading for a different barrier
 * @param frozenChecksum the checksum of the worker's frozen parts
 */
record LocalSgdBarrierMessage(
    boolean endsEpoch,
    boolean saving,
    boolean follows,
    boolean justJoined,
    long step,
    long frozenChecksum,
    FrozenOrigin frozenOrigin) {
  private static final int BYTES = 5 + 2 * Long.BYTES;

  /** Where a worker's frozen parts come from, the newest first. The ordinal is the wire code. */
  enum FrozenOrigin {
    /** The worker's program has written to them, as a GAN does. */
    CHANGED,
    FROM_LAST_SYNC,
    FROM_SNAPSHOT
  }

  @SuppressWarnings("EnumOrdinal")
  byte[] encode() {
    return ByteBuffer.allocate(BYTES)
        .put((byte) (endsEpoch ? 1 : 0))
        .put((byte) (saving ? 1 : 0))
        .put((byte) (follows ? 1 : 0))
        .put((byte) (justJoined ? 1 : 0))
        .putLong(step)
        .putLong(frozenChecksum)
        .put((byte) frozenOrigin.ordinal())
        .array();
  }

  static LocalSgdBarrierMessage decode(byte[] bytes) {
    ByteBuffer in = ByteBuffer.wrap(Arrays.copyOf(bytes, BYTES));
    return new LocalSgdBarrierMessage(
        in.get() != 0,
        in.get() != 0,
        in.get() != 0,
        in.get() != 0,
        in.getLong(),
        in.getLong(),
        FrozenOrigin.values()[Math.floorMod(in.get(), FrozenOrigin.values().length)]);
  }

  /**
   * An epoch ends if all workers say so. Workers that have just joined are ignored, unless all
   * have.
   */
  static boolean endsEpoch(Collection<LocalSgdBarrierMessage> messages) {
    boolean allJustJoined = messages.stream().allMatch(LocalSgdBarrierMessage::justJoined);
    return messages.stream()
        .filter(message -> allJustJoined || !message.justJoined)
        .allMatch(message -> message.endsEpoch);
  }

  /** The rank whose frozen parts all workers must copy, or empty if all have the same. */
  static Optional<Integer> frozenSource(SortedMap<Integer, LocalSgdBarrierMessage> messages) {
    if (messages.values().stream().map(LocalSgdBarrierMessage::frozenChecksum).distinct().count()
        <= 1) {
      return Optional.empty();
    }
    return messages.entrySet().stream()
        .min(
            Comparator.comparing(
                    (Map.Entry<Integer, LocalSgdBarrierMessage> each) ->
                        each.getValue().frozenOrigin)
                .thenComparing(Map.Entry::getKey))
        .map(Map.Entry::getKey);
  }
}
