package io.gradwire.training.internal.local;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;

/**
 * What a worker says when all meet to take the shared weights.
 *
 * @param moved whether it has entered the group on its way here, and so may mean another meeting
 */
public record MeetingNote(boolean endsEpoch, boolean moved, long step) {
  private static final int BYTES = 2 + Long.BYTES;

  public byte[] encode() {
    return ByteBuffer.allocate(BYTES)
        .put((byte) (endsEpoch ? 1 : 0))
        .put((byte) (moved ? 1 : 0))
        .putLong(step)
        .array();
  }

  public static MeetingNote decode(byte[] bytes) {
    ByteBuffer in = ByteBuffer.wrap(Arrays.copyOf(bytes, BYTES));
    return new MeetingNote(in.get() != 0, in.get() != 0, in.getLong());
  }

  /** An epoch ends when all say so. Those that have moved have a say only if all have. */
  public static boolean endsEpoch(List<MeetingNote> notes) {
    boolean allMoved = notes.stream().allMatch(MeetingNote::moved);
    return notes.stream().filter(note -> allMoved || !note.moved).allMatch(note -> note.endsEpoch);
  }
}
