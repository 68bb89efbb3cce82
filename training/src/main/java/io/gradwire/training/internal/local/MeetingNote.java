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
 * @param moved whether the worker joined the group during this sync, and so may have been heading for a different barrier
 * @param frozenChecksum the checksum of the worker's frozen parts
 */
public record MeetingNote(
    boolean endsEpoch,
    boolean saves,
    boolean moved,
    long step,
    long frozenChecksum,
    Frozen frozen) {
  private static final int BYTES = 4 + 2 * Long.BYTES;

  /** Where a worker's frozen parts come from, the newest first. The ordinal is the wire code. */
  public enum Frozen {
    /** The worker's program has written to them, as a GAN does. */
    CHANGED,
    FROM_LAST_MEETING,
    FROM_SNAPSHOT
  }

  @SuppressWarnings("EnumOrdinal")
  public byte[] encode() {
    return ByteBuffer.allocate(BYTES)
        .put((byte) (endsEpoch ? 1 : 0))
        .put((byte) (saves ? 1 : 0))
        .put((byte) (moved ? 1 : 0))
        .putLong(step)
        .putLong(frozenChecksum)
        .put((byte) frozen.ordinal())
        .array();
  }

  public static MeetingNote decode(byte[] bytes) {
    ByteBuffer in = ByteBuffer.wrap(Arrays.copyOf(bytes, BYTES));
    return new MeetingNote(
        in.get() != 0,
        in.get() != 0,
        in.get() != 0,
        in.getLong(),
        in.getLong(),
        Frozen.values()[Math.floorMod(in.get(), Frozen.values().length)]);
  }

  /** An epoch ends if all workers say so. Workers that have just joined are ignored, unless all have. */
  public static boolean endsEpoch(Collection<MeetingNote> notes) {
    boolean allMoved = notes.stream().allMatch(MeetingNote::moved);
    return notes.stream().filter(note -> allMoved || !note.moved).allMatch(note -> note.endsEpoch);
  }

  /** The rank whose frozen parts all workers must copy, or empty if all have the same. */
  public static Optional<Integer> frozenSource(SortedMap<Integer, MeetingNote> notes) {
    if (notes.values().stream().map(MeetingNote::frozenChecksum).distinct().count() <= 1) {
      return Optional.empty();
    }
    return notes.entrySet().stream()
        .min(
            Comparator.comparing((Map.Entry<Integer, MeetingNote> each) -> each.getValue().frozen)
                .thenComparing(Map.Entry::getKey))
        .map(Map.Entry::getKey);
  }
}
