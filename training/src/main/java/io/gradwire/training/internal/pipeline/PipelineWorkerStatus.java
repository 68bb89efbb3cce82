package io.gradwire.training.internal.pipeline;

import io.gradwire.compress.internal.kernel.SplitMixRandom;
import io.gradwire.internal.exchange.RoundRunner;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.training.internal.pipeline.StageCallChecker.Operation;
import java.nio.ByteBuffer;

/**
 * What a worker of an elastic pipeline tells all others at the start of a call.
 *
 * <pre>
 * | operation u8 | phase u8 | flags u8 | samples' hash i64 | step i64 | nonce i64 |, big-endian
 * </pre>
 *
 * @param isInOldEpoch whether a new worker's program is going through an epoch that has ended
 * @param isConnected whether the worker has channels to its neighbouring stages
 * @param lacksFullModel whether it needs the other stages' weights before it closes
 * @param nonce a random number, from which new sub-groups take their names
 */
@SuppressWarnings("EnumOrdinal") // An ordinal is the wire code.
record PipelineWorkerStatus(
    Call call,
    Phase phase,
    boolean isInOldEpoch,
    boolean isConnected,
    boolean lacksFullModel,
    long step,
    long nonce) {
  private static final int BYTES = 3 + 3 * Long.BYTES;

  /** A call of the program. Only training has samples. */
  record Call(Operation operation, long samplesHash) {
    static Call of(Operation operation, long... samples) {
      long hash = samples.length;
      for (long sample : samples) {
        hash = SplitMixRandom.at(hash, sample);
      }
      return new Call(operation, hash);
    }

    boolean is(Operation other) {
      return operation == other;
    }
  }

  /** How far a worker has got in taking up its place. Those that start the job are in step. */
  enum Phase {
    /** It is not yet a member of its stage's group. */
    ENTERING,
    /** Its program may be behind, and it asks for time to skip calls if so. */
    BEHIND,
    /** It has just had that time. */
    SKIPPED_AHEAD,
    /** Its program makes the same calls as the other stages of its replica. */
    IN_STEP
  }

  byte[] encode() {
    return ByteBuffer.allocate(BYTES)
        .put((byte) call.operation.ordinal())
        .put((byte) phase.ordinal())
        .put((byte) ((isInOldEpoch ? 1 : 0) | (isConnected ? 2 : 0) | (lacksFullModel ? 4 : 0)))
        .putLong(call.samplesHash)
        .putLong(step)
        .putLong(nonce)
        .array();
  }

  static PipelineWorkerStatus decode(int rank, byte[] bytes) {
    if (bytes.length != BYTES
        || Byte.toUnsignedInt(bytes[0]) >= Operation.values().length
        || Byte.toUnsignedInt(bytes[1]) >= Phase.values().length) {
      throw RoundRunner.protocolError(
          "rank " + rank, new MalformedMessageException("sent an impossible pipeline status"));
    }
    ByteBuffer numbers = ByteBuffer.wrap(bytes).position(3);
    return new PipelineWorkerStatus(
        new Call(Operation.values()[bytes[0]], numbers.getLong()),
        Phase.values()[bytes[1]],
        (bytes[2] & 1) != 0,
        (bytes[2] & 2) != 0,
        (bytes[2] & 4) != 0,
        numbers.getLong(),
        numbers.getLong());
  }
}
