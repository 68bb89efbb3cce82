package io.gradwire.server.internal.training;

import io.gradwire.MismatchException;
import io.gradwire.internal.call.CheckpointWrittenVote;
import io.gradwire.server.internal.client.PushOutcome;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.SortedMap;
import java.util.TreeMap;

/**
 * The metadata that a synchronous replica attaches to a push. The servers keep it with the round,
 * so that a joiner that replays the round can do what the members did.
 *
 * <pre>
 * u8 kind, plus 128 if the worker has saved | u8 length of the position | position | payload
 * </pre>
 *
 * @param hasSaved see {@link CheckpointWrittenVote#castVote}
 */
@SuppressWarnings("ArrayRecordComponent") // Never compared or changed.
record ReplicaPushNote(Kind kind, boolean hasSaved, byte[] position, byte[] payload) {
  private static final int SAVED = 0x80;

  ReplicaPushNote(Kind kind, byte[] position, byte[] payload) {
    this(kind, false, position, payload);
  }

  /** What the push is for. The ordinal is the wire code. */
  enum Kind {
    /** A training round. The payload has the changed hyperparameters, if they are new. */
    REDUCE,
    /** A sync. The payload is 1 at the end of an epoch. */
    SYNC,
    /** Starting or restoring, which changes the model in ways that cannot be replayed. */
    OTHER
  }

  @SuppressWarnings("EnumOrdinal")
  byte[] encode() {
    return ByteBuffer.allocate(2 + position.length + payload.length)
        .put((byte) (kind.ordinal() | (hasSaved ? SAVED : 0)))
        .put((byte) position.length)
        .put(position)
        .put(payload)
        .array();
  }

  static ReplicaPushNote decode(byte[] bytes) {
    if (bytes.length < 2
        || (bytes[0] & (SAVED - 1)) >= Kind.values().length
        || 2 + Byte.toUnsignedInt(bytes[1]) > bytes.length) {
      throw new MismatchException(
          "a client other than a replica is pushing to the model's tensor; give that client a"
              + " tensor of another name");
    }
    int payloadAt = 2 + Byte.toUnsignedInt(bytes[1]);
    return new ReplicaPushNote(
        Kind.values()[bytes[0] & (SAVED - 1)],
        (bytes[0] & SAVED) != 0,
        Arrays.copyOfRange(bytes, 2, payloadAt),
        Arrays.copyOfRange(bytes, payloadAt, bytes.length));
  }

  /** The payloads of a barrier, by rank. */
  static SortedMap<Integer, byte[]> payloadsIn(PushOutcome result) {
    SortedMap<Integer, byte[]> payloads = new TreeMap<>();
    result.notes().forEach((rank, bytes) -> payloads.put(rank, decode(bytes).payload));
    return payloads;
  }
}
