package io.gradwire.training.internal.pipeline;

import io.gradwire.Communicator;
import io.gradwire.MismatchException;
import io.gradwire.compress.Tensor;
import io.gradwire.training.adapter.StageCoordinates;
import io.gradwire.training.internal.agreement.ByteTensors;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Locale;

/**
 * Checks that a replica's stages make the same calls. Each pipeline call begins with an
 * announcement of which call the previous stage is making. That costs no round trip, and stages
 * that make different calls fail instead of waiting for each other.
 *
 * <pre>
 * | operation i64 | step i64 | examples i64 |, big-endian and packed by {@link ByteTensors}
 * </pre>
 */
@SuppressWarnings("EnumOrdinal") // The ordinal of an operation is its wire code.
final class StageCallChecker {
  /** The calls that all stages make together. */
  enum Operation {
    TRAIN("train"),
    EVALUATE("evaluate"),
    END_EPOCH("endEpoch"),
    SYNC("sync"),
    SAVE("save"),
    RESTORE("restore or resume"),
    CLOSE("close");

    final String method;

    Operation(String method) {
      this.method = method;
    }
  }

  private static final int MESSAGE_LONGS = 3;
  private static final int MESSAGE_BYTES = MESSAGE_LONGS * Long.BYTES;

  private final Communicator replicaStages;
  private final StageCoordinates coordinates;

  StageCallChecker(Communicator replicaStages, StageCoordinates coordinates) {
    this.replicaStages = replicaStages;
    this.coordinates = coordinates;
  }

  /**
   * Checks that the previous stage makes the same call, and announces the call to the next stage.
   */
  void announce(Operation operation, long step, int examples) {
    long[] ours = {operation.ordinal(), step, examples};
    if (!coordinates.isFirst()) {
      long[] theirs = receive();
      if (!Arrays.equals(theirs, ours)) {
        throw new MismatchException(
            String.format(
                Locale.ROOT,
                "%s calls %s, but the stage before calls %s; make the same calls on every stage",
                coordinates,
                describe(ours),
                describe(theirs)));
      }
    }
    if (!coordinates.isLast()) {
      send(ours);
    }
  }

  private static String describe(long[] announcement) {
    Operation[] known = Operation.values();
    return (announcement[0] >= 0 && announcement[0] < known.length
            ? known[(int) announcement[0]].method
            : "something unknown")
        + (announcement[2] == 0 ? "" : " with " + announcement[2] + " examples")
        + " at step "
        + announcement[1];
  }

  private void send(long[] numbers) {
    ByteBuffer bytes = ByteBuffer.allocate(MESSAGE_BYTES);
    bytes.asLongBuffer().put(numbers);
    replicaStages.send(Tensor.wrap(ByteTensors.pack(bytes.array())), coordinates.stage() + 1);
  }

  private long[] receive() {
    float[] message = new float[MESSAGE_BYTES];
    replicaStages.receive(Tensor.wrap(message), coordinates.stage() - 1);
    long[] numbers = new long[MESSAGE_LONGS];
    ByteBuffer.wrap(ByteTensors.unpack(message)).asLongBuffer().get(numbers);
    return numbers;
  }
}
