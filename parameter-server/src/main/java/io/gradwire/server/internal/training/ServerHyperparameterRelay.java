package io.gradwire.server.internal.training;

import io.gradwire.MismatchException;
import io.gradwire.compress.Frame;
import io.gradwire.internal.exchange.RoundRunner;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.server.internal.client.ServerTensorSession;
import io.gradwire.server.internal.runtime.RemoteTensor;
import io.gradwire.server.internal.wire.PullSpec;
import io.gradwire.server.internal.wire.PushMetadata;
import io.gradwire.server.internal.wire.ServerReply;
import io.gradwire.training.internal.modelstate.ModelState;
import io.gradwire.training.internal.modelstate.StringListCodec;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.List;

/**
 * Passes a member's hyperparameters to joiners under {@code ssp} and {@code async}. Whenever they
 * change, a note with them rides on the next push, and the first server keeps the latest. The
 * member's epoch goes with them, or a joiner would make the changes of earlier epochs again.
 */
final class ServerHyperparameterRelay {
  /** The replica's epoch, the model's, and the hash of the model's description. */
  private static final int HEADER_BYTES = 3 * Long.BYTES;

  private final RemoteTensor tensor;
  private final ModelState model;
  private final boolean mayHaveJoiners;

  /** Whether this is a joiner that has yet to get a member's note. */
  private boolean missing;

  /** Whether the next push must have a note even if nothing has changed. */
  private boolean requested;

  /** The values that this worker last sent or took. */
  private byte[] knownChanges;

  private long knownEpoch;

  ServerHyperparameterRelay(
      RemoteTensor tensor, ModelState model, boolean joining, boolean mayHaveJoiners) {
    this.tensor = tensor;
    this.model = model;
    this.mayHaveJoiners = mayHaveJoiners;
    missing = joining;
    requested = !joining;
    knownChanges = model.hyperparameterTracker().encodeChanges();
    knownEpoch = model.epoch();
  }

  /**
   * Has a joiner take a member's values. There are none before the members' first step, so it may
   * take several calls.
   *
   * @throws MismatchException if this model then still trains in another way
   */
  void fetchIfMissing() {
    if (missing && model.batches() == 0) {
      ServerTensorSession.Blob answer =
          tensor.call("attach", session -> session.getBlob(PullSpec.NO_VERSION, false));
      Frame note = answer.bytes();
      if (note != null) {
        adopt(note);
      }
      missing = answer.status() == ServerReply.Status.EXPIRED;
    }
  }

  private void adopt(Frame note) {
    if (note.size() <= HEADER_BYTES || note.size() > PushMetadata.MAX_NOTE_BYTES) {
      throw malformed();
    }
    ByteBuffer in = ByteBuffer.wrap(note.toByteArray()).order(ByteOrder.LITTLE_ENDIAN);
    long epoch = in.getLong();
    long modelEpoch = in.getLong();
    long hash = in.getLong();
    if (epoch < 0 || modelEpoch < 0) {
      throw malformed();
    }
    model.hyperparameterTracker().adopt(Arrays.copyOfRange(in.array(), HEADER_BYTES, in.limit()));
    if (model.describe().hash() != hash) {
      throw new MismatchException(
          "cannot join: a member has changed its optimizer or a schedule in a way that cannot be"
              + " done to this model from outside; change only numbers, or use the framework's own"
              + " schedules");
    }
    model.setCounts(model.step(), epoch, modelEpoch);
    knownChanges = model.hyperparameterTracker().encodeChanges();
    knownEpoch = epoch;
  }

  private static RuntimeException malformed() {
    return RoundRunner.protocolError(
        "a member", new MalformedMessageException("sent malformed settings"));
  }

  /** The note for the next push, which is empty if there is no news. */
  byte[] nextNote() {
    if (!mayHaveJoiners || missing) {
      return PushMetadata.NONE.note();
    }
    byte[] changes = model.hyperparameterTracker().encodeChanges();
    if (!requested && knownEpoch == model.epoch() && Arrays.equals(changes, knownChanges)) {
      return PushMetadata.NONE.note();
    }
    knownChanges = changes;
    knownEpoch = model.epoch();
    // Changes that do not fit must not end a member. The hash refuses a joiner instead.
    byte[] sent =
        HEADER_BYTES + changes.length <= PushMetadata.MAX_NOTE_BYTES
            ? changes
            : StringListCodec.encode(List.of());
    return ByteBuffer.allocate(HEADER_BYTES + sent.length)
        .order(ByteOrder.LITTLE_ENDIAN)
        .putLong(knownEpoch)
        .putLong(model.modelEpoch())
        .putLong(model.describe().hash())
        .put(sent)
        .array();
  }

  /** A server that has been restarted asks for the note again. */
  void pushed(ServerReply.SnapshotRequest snapshotRequest) {
    requested = snapshotRequest == ServerReply.SnapshotRequest.IN_BACKGROUND;
  }
}
