package io.gradwire.training.internal.pipeline;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.MismatchException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.PeerChannel;
import io.gradwire.training.adapter.MicroBatch;
import io.gradwire.training.adapter.PipelineStage;
import io.gradwire.training.adapter.StageCoordinates;
import io.gradwire.training.internal.agreement.ByteTensors;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/**
 * Carries control messages, and the uncompressed activations of an evaluation, down a replica's
 * stages beside the activation channels. Each pipeline call begins with an announcement of which
 * call the previous stage is making. That costs no round trip, and stages that make different calls
 * fail instead of waiting for each other.
 *
 * <p>A message is {@value #MESSAGE_LONGS} big-endian longs, packed by {@link ByteTensors}.
 *
 * <pre>
 * announcement:       | operation | step | examples | zeros |
 * before activations: | data type | number of an example's dimensions | their sizes | zeros |
 * </pre>
 */
@SuppressWarnings(
    "EnumOrdinal") // The ordinals of Operation and DataType are part of the wire format.
final class StageControlChannel {
  /** The calls that all stages make together. */
  enum Operation {
    TRAIN("train"),
    EVALUATE("evaluate"),
    END_EPOCH("endEpoch"),
    SYNC("sync"),
    SAVE("save"),
    RESTORE("restore or resume"),
    CLOSE("close");

    private final String method;

    Operation(String method) {
      this.method = method;
    }
  }

  private static final int MESSAGE_LONGS = 12;
  private static final int MESSAGE_BYTES = MESSAGE_LONGS * Long.BYTES;
  private static final int MAX_DIMENSIONS = MESSAGE_LONGS - 2;

  /** The limit on a micro-batch's activations, the same as in training. */
  private static final long MAX_BYTES = 1 << 30;

  private final Communicator replicaStages;
  private final StageCoordinates coordinates;

  /** The channel to the previous stage. It closes with the group. */
  private final @Nullable PeerChannel previous;

  StageControlChannel(GroupCommunicator replicaStages, StageCoordinates coordinates) {
    previous =
        coordinates.isFirst() ? null : new PeerChannel(replicaStages, coordinates.stage() - 1);
    this.replicaStages = replicaStages;
    this.coordinates = coordinates;
  }

  /**
   * Checks that the previous stage makes the same call, and announces the call to the next stage.
   */
  void announce(Operation operation, long step, int examples) {
    long[] ours = Arrays.copyOf(new long[] {operation.ordinal(), step, examples}, MESSAGE_LONGS);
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

  /** Sends uncompressed activations to the next stage. */
  void sendActivations(Tensor activations, long[] shape) {
    if (shape.length > MAX_DIMENSIONS) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s gives examples of %d dimensions, and the limit is %d; split the model elsewhere",
              coordinates,
              shape.length,
              MAX_DIMENSIONS));
    }
    long[] header = new long[MESSAGE_LONGS];
    header[0] = activations.dataType().ordinal();
    header[1] = shape.length;
    System.arraycopy(shape, 0, header, 2, shape.length);
    send(header);
    replicaStages.send(activations, coordinates.stage() + 1);
  }

  /** Receives the previous stage's activations, and starts a forward pass on them. */
  <T> PipelineStage.Pass<T> receiveActivations(PipelineStage<T> stage, MicroBatch microBatch) {
    long[] header = receive();
    DataType[] types = DataType.values();
    if (header[0] < 0 || header[0] >= types.length || header[1] < 0 || header[1] > MAX_DIMENSIONS) {
      throw invalidActivations();
    }
    long[] shape = Arrays.copyOfRange(header, 2, 2 + (int) header[1]);
    DataType type = types[(int) header[0]];
    long length = microBatch.count();
    for (long size : shape) {
      if (size < 1 || size > MAX_BYTES / type.bytes() / length) {
        throw invalidActivations();
      }
      length *= size;
    }
    return stage.begin(
        microBatch, false, shape, type, requireNonNull(previous).prepareReceive(length, type));
  }

  private MismatchException invalidActivations() {
    return new MismatchException(
        coordinates
            + " was sent activations of an impossible type or shape; use more micro-batches if one"
            + " takes over 1 GiB, and run the same version on every worker");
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
