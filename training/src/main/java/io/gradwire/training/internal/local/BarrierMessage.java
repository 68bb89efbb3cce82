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
 * @param justJoined whether the worker joined the group during this sync, and so may have been
 *     heading for a different barrier
 * @param frozenChecksum the checksum of the worker's frozen parts
 */
public record BarrierMessage(
    boolean endsEpoch,
    boolean saving,
    boolean justJoined,
    long step,
    long frozenChecksum,
    FrozenOrigin frozenOrigin) {
  private static final int BYTES = 4 + 2 * Long.BYTES;

  /** Where a worker's frozen parts come from, the newest first. The ordinal is the wire code. */
  public enum FrozenOrigin {
    /** The worker's program has written to them, as a GAN does. */
    CHANGED,
    FROM_LAST_SYNC,
    FROM_SNAPSHOT
  }

  @SuppressWarnings("EnumOrdinal")
  public byte[] encode() {
    return ByteBuffer.allocate(BYTES)
        .put((byte) (endsEpoch ? 1 : 0))
        .put((byte) (saving ? 1 : 0))
        .put((byte) (justJoined ? 1 : 0))
        .putLong(step)
        .putLong(frozenChecksum)
        .put((byte) frozenOrigin.ordinal())
        .array();
  }

  public static BarrierMessage decode(byte[] bytes) {
    ByteBuffer in = ByteBuffer.wrap(Arrays.copyOf(bytes, BYTES));
    return new BarrierMessage(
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
  public static boolean endsEpoch(Collection<BarrierMessage> messages) {
    boolean allJustJoined = messages.stream().allMatch(BarrierMessage::justJoined);
    return messages.stream()
        .filter(message -> allJustJoined || !message.justJoined)
        .allMatch(message -> message.endsEpoch);
  }

  /** The rank whose frozen parts all workers must copy, or empty if all have the same. */
  public static Optional<Integer> frozenSource(SortedMap<Integer, BarrierMessage> messages) {
    if (messages.values().stream().map(BarrierMessage::frozenChecksum).distinct().count() <= 1) {
      return Optional.empty();
    }
    return messages.entrySet().stream()
        .min(
            Comparator.comparing(
                    (Map.Entry<Integer, BarrierMessage> each) -> each.getValue().frozenOrigin)
                .thenComparing(Map.Entry::getKey))
        .map(Map.Entry::getKey);
  }
}
