package io.gradwire.training.internal.pipeline;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.MismatchException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.group.Hotline;
import io.gradwire.internal.group.Member;
import java.util.Arrays;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/**
 * Carries control messages, and the uncompressed activations of an evaluation, down a replica's stages beside the activation channels. Each pipeline call begins with an announcement of which call the previous stage is making. That costs no round trip, and stages that make different calls fail instead of waiting for each other.
 *
 * <p>A message is {@value #NUMBERS} longs, each sent as four fp32 values that hold 16 bits.
 */
@SuppressWarnings("EnumOrdinal") // The ordinals of Operation and DataType are part of the wire format.
final class Relay {
  /** The calls that all stages make together. */
  enum Cue {
    TRAIN("train"),
    EVALUATE("evaluate"),
    END_EPOCH("endEpoch"),
    SYNC("sync"),
    SAVE("save"),
    RESTORE("restore or resume"),
    CLOSE("close");

    private final String method;

    Cue(String method) {
      this.method = method;
    }
  }

  private static final int NUMBERS = 12;
  private static final int PIECES = Long.SIZE / Character.SIZE;
  private static final int MAX_DIMENSIONS = NUMBERS - 2;

  /** The limit on a micro-batch's activations, the same as in training. */
  private static final long MAX_BYTES = 1 << 30;

  private final Communicator chain;
  private final Place place;
  private final float[] message = new float[NUMBERS * PIECES];

  /** The channel to the previous stage. It closes with the group. */
  private final @Nullable Hotline previous;

  Relay(Member chain, Place place) {
    previous = place.isFirst() ? null : new Hotline(chain, place.stage() - 1);
    this.chain = chain;
    this.place = place;
  }

  /** Checks that the previous stage makes the same call, and announces the call to the next stage. */
  void cue(Cue cue, long step, int examples) {
    long[] ours = Arrays.copyOf(new long[] {cue.ordinal(), step, examples}, NUMBERS);
    if (!place.isFirst()) {
      long[] theirs = receive();
      if (!Arrays.equals(theirs, ours)) {
        throw new MismatchException(
            String.format(
                Locale.ROOT,
                "%s calls %s, but the stage before calls %s; make the same calls on every stage",
                place,
                describe(ours),
                describe(theirs)));
      }
    }
    if (!place.isLast()) {
      send(ours);
    }
  }

  private static String describe(long[] cue) {
    Cue[] known = Cue.values();
    return (cue[0] >= 0 && cue[0] < known.length ? known[(int) cue[0]].method : "something unknown")
        + (cue[2] == 0 ? "" : " with " + cue[2] + " examples")
        + " at step "
        + cue[1];
  }

  /** Sends uncompressed activations to the next stage. */
  void pass(Stage.Activations activations) {
    long[] shape = activations.shape();
    if (shape.length > MAX_DIMENSIONS) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s gives examples of %d dimensions, and the limit is %d; split the model elsewhere",
              place,
              shape.length,
              MAX_DIMENSIONS));
    }
    long[] header = new long[NUMBERS];
    header[0] = activations.values().dataType().ordinal();
    header[1] = shape.length;
    System.arraycopy(shape, 0, header, 2, shape.length);
    send(header);
    chain.send(activations.values(), place.stage() + 1);
  }

  /** Receives the previous stage's activations, and starts a forward pass on them. */
  <T> Stage.Pass<T> take(Stage<T> stage, MicroBatch part) {
    long[] header = receive();
    DataType[] types = DataType.values();
    if (header[0] < 0 || header[0] >= types.length || header[1] < 0 || header[1] > MAX_DIMENSIONS) {
      throw impossible();
    }
    long[] shape = Arrays.copyOfRange(header, 2, 2 + (int) header[1]);
    DataType type = types[(int) header[0]];
    long length = part.count();
    for (long size : shape) {
      if (size < 1 || size > MAX_BYTES / type.bytes() / length) {
        throw impossible();
      }
      length *= size;
    }
    return stage.begin(part, false, shape, type, requireNonNull(previous).expect(length, type));
  }

  private MismatchException impossible() {
    return new MismatchException(
        place
            + " was sent activations of an impossible type or shape; use more micro-batches if one"
            + " takes over 1 GiB, and run the same version on every worker");
  }

  private void send(long[] numbers) {
    for (int i = 0; i < message.length; i++) {
      message[i] = (char) (numbers[i / PIECES] >>> (i % PIECES * Character.SIZE));
    }
    chain.send(Tensor.wrap(message), place.stage() + 1);
  }

  private long[] receive() {
    chain.receive(Tensor.wrap(message), place.stage() - 1);
    long[] numbers = new long[NUMBERS];
    for (int i = 0; i < message.length; i++) {
      numbers[i / PIECES] |= (long) (char) message[i] << (i % PIECES * Character.SIZE);
    }
    return numbers;
  }
}
