package io.gradwire.internal.protocol;

import io.gradwire.internal.exchange.RoundInput;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.internal.wire.RecordCodec;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;
import java.util.BitSet;
import java.util.List;

/**
 * A control message between workers that belongs to no round. Its first four bytes are its kind and
 * room for the link's count, and the rest is in the format of {@link RecordCodec}.
 */
sealed interface PeerMessage {
  /** The kind of a {@link TransferHeader}, which takes its turn among the transfers' chunks. */
  int TRANSFER_HEADER = 14;

  /** The kind of the message that carries the next chunk of a transfer. */
  int TRANSFER_CHUNK = 16;

  /** The kind of all other messages here. */
  int CONTROL = 4;

  RecordCodec<PeerMessage> CODEC =
      new RecordCodec<>(
          0,
          List.of(
              Abort.class,
              ViewReport.class,
              ConfirmRequest.class,
              Confirmation.class,
              LeaveNotice.class,
              ModelRequest.class,
              SliceRequest.class,
              JoinRequest.class,
              HandoverAck.class,
              TransferHeader.class,
              ReceiveReminder.class,
              StepMismatch.class,
              SliceNotice.class));

  /**
   * The sender is leaving the group after a failure. The reason lets the others name the root
   * cause.
   */
  record Abort(long round, boolean mismatch, String reason) implements PeerMessage {}

  /**
   * A member's first message in a view, after which it finishes no round in an older view.
   *
   * @param lastView the view in which it finished its last round
   */
  record ViewReport(int view, long finishedRounds, int lastView, RoundCountTrust joinStatus)
      implements PeerMessage {}

  /**
   * Asks for a {@link Confirmation} once the receiver has finished this many rounds, in this view.
   *
   * @param finishesJob see {@link GroupLeaderTracker}
   */
  record ConfirmRequest(int view, long finishedRounds, long serial, boolean finishesJob)
      implements PeerMessage {}

  /** Answers a {@link ConfirmRequest}. */
  record Confirmation(long serial) implements PeerMessage {}

  /** The sender makes no more calls, and every member has confirmed this many rounds. */
  record LeaveNotice(long finishedRounds) implements PeerMessage {}

  /**
   * A joiner asks the lead donor for a snapshot of a reducer's model, and for every result from
   * then on.
   *
   * @param extraDonors the incarnations of the members that should send slices of it
   */
  record ModelRequest(String model, List<Long> extraDonors) implements PeerMessage {}

  /** A joiner tells a donor about how much of a large model it is going to be asked for. */
  record SliceNotice(long bytes) implements PeerMessage {}

  /** The lead donor asks a member to send a joiner a slice of a model as it is in this round. */
  record SliceRequest(long round, long joiner, String model, SnapshotSlice slice)
      implements PeerMessage {}

  /**
   * A joiner has caught up, and waits for the group to reach a join point.
   *
   * @param wasEvicted whether the joiner has been a member. Its calls are then known to match the
   *     group's, so a call with its title and another hash is a different call.
   */
  record JoinRequest(String title, long signatureHash, boolean wasEvicted) implements PeerMessage {
    boolean isFor(RoundInput round) {
      return signatureHash == round.baseSignature().hash();
    }
  }

  /** A successor has received a leaver's residuals, and reports whether it has accepted them. */
  record HandoverAck(boolean accepted) implements PeerMessage {}

  /**
   * Starts the transfer of a tensor in a {@link PeerTransferQueue}.
   *
   * @param description empty if no tensor follows. The message then answers a {@link
   *     ReceiveReminder}, and says only that every send of an earlier round has gone out.
   */
  record TransferHeader(SendReceiveTags.Tag tag, String description) implements PeerMessage {}

  /** The sender is waiting in a receive with this tag. */
  record ReceiveReminder(long round) implements PeerMessage {}

  /** The pairs of ranks between which {@link PointToPoint} refuses sends and receives. */
  record StepMismatch(BitSet directions) implements PeerMessage {}

  /**
   * Whether this message must arrive after all that was sent before it on any stream. The receiver
   * takes it to mean that the sender's tensors have arrived, or that no more will.
   */
  default boolean followsAllStreams() {
    return this instanceof Abort || this instanceof ConfirmRequest || this instanceof LeaveNotice;
  }

  default ByteBuf encode(ProtocolEnvironment environment) {
    byte[] fields = CODEC.encode(this);
    return environment
        .allocate(Integer.BYTES + fields.length)
        .writeIntLE(this instanceof TransferHeader ? TRANSFER_HEADER : CONTROL)
        .writeBytes(fields);
  }

  static PeerMessage read(WireReader in) {
    int kind = in.readInt() & 0xff;
    PeerMessage message = CODEC.decode(in);
    if (kind != (message instanceof TransferHeader ? TRANSFER_HEADER : CONTROL)) {
      throw new MalformedMessageException("sent an unknown kind of message");
    }
    return message;
  }
}
