package io.gradwire.internal.protocol;

import io.gradwire.internal.exchange.RoundInput;
import io.gradwire.internal.exchange.RoundMessage;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;
import java.util.BitSet;
import java.util.List;

/**
 * A control message between workers that belongs to no round. It has the header of {@link
 * RoundMessage}, with zero for a view or round that it does not need.
 *
 * <pre>
 * kind                header uses   body
 *  4 Abort            round         | mismatch bool | reason text |
 *  5 ViewReport       view, round   | lastView u32 | joinStatus enum |
 *  6 ConfirmRequest   view, round   | serial u64 | finishesJob bool |
 *  7 Confirmation                   | serial u64 |
 *  8 LeaveNotice      round
 *  9 ModelRequest                   | model text | extraDonors list of u64 |
 * 10 JoinRequest                    | title text | signatureHash u64 | wasEvicted bool |
 * 11 HandoverAck                    | accepted bool |
 * 13 SliceRequest     round         | joiner u64 | model text | donor u64 | start u32 | end u32 |
 * 14 TransferHeader   round         | step u64 | firstStep u64 | description text |
 * 17 ReceiveReminder  round
 * 18 StepMismatch                   | directions bytes |
 * </pre>
 */
sealed interface PeerMessage {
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
  record ViewReport(int view, long finishedRounds, int lastView, JoinStatus joinStatus)
      implements PeerMessage {}

  /**
   * Asks for a {@link Confirmation} once the receiver has finished this many rounds, in this view.
   *
   * @param finishesJob see {@link LeadingMemberTracker}
   */
  record ConfirmRequest(int view, long finishedRounds, long serial, boolean finishesJob)
      implements PeerMessage {}

  /** Answers an {@link ConfirmRequest}. */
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

  int TRANSFER_HEADER = 14;

  /** The kind of the message that carries the next chunk of a transfer. */
  int TRANSFER_CHUNK = 16;

  /** The sender is waiting in a receive with this tag, which is in the header's round field. */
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

  @SuppressWarnings("EnumOrdinal")
  default void write(ByteBuf out) {
    if (this instanceof Abort abort) {
      WireReader.writeText(
          RoundMessage.writeHeader(out, 4, 0, 0, abort.round).writeBoolean(abort.mismatch),
          abort.reason);
    } else if (this instanceof ViewReport report) {
      RoundMessage.writeHeader(out, 5, 0, report.view, report.finishedRounds)
          .writeIntLE(report.lastView)
          .writeByte(report.joinStatus.ordinal());
    } else if (this instanceof ConfirmRequest request) {
      RoundMessage.writeHeader(out, 6, 0, request.view, request.finishedRounds)
          .writeLongLE(request.serial)
          .writeBoolean(request.finishesJob);
    } else if (this instanceof Confirmation confirmation) {
      RoundMessage.writeHeader(out, 7, 0, 0, 0).writeLongLE(confirmation.serial);
    } else if (this instanceof LeaveNotice leaveNotice) {
      RoundMessage.writeHeader(out, 8, 0, 0, leaveNotice.finishedRounds);
    } else if (this instanceof ModelRequest modelRequest) {
      WireReader.writeText(RoundMessage.writeHeader(out, 9, 0, 0, 0), modelRequest.model);
      WireReader.writeList(out, modelRequest.extraDonors, out::writeLongLE);
    } else if (this instanceof SliceRequest request) {
      RoundMessage.writeHeader(out, 13, 0, 0, request.round).writeLongLE(request.joiner);
      WireReader.writeText(out, request.model);
      request.slice.write(out);
    } else if (this instanceof JoinRequest joinRequest) {
      WireReader.writeText(RoundMessage.writeHeader(out, 10, 0, 0, 0), joinRequest.title);
      out.writeLongLE(joinRequest.signatureHash).writeBoolean(joinRequest.wasEvicted);
    } else if (this instanceof HandoverAck ack) {
      RoundMessage.writeHeader(out, 11, 0, 0, 0).writeBoolean(ack.accepted);
    } else if (this instanceof TransferHeader transferHeader) {
      RoundMessage.writeHeader(out, TRANSFER_HEADER, 0, 0, transferHeader.tag.round())
          .writeLongLE(transferHeader.tag.step())
          .writeLongLE(transferHeader.tag.firstStep());
      WireReader.writeText(out, transferHeader.description);
    } else if (this instanceof ReceiveReminder reminder) {
      RoundMessage.writeHeader(out, 17, 0, 0, reminder.round);
    } else if (this instanceof StepMismatch mismatch) {
      WireReader.writeBytes(
          RoundMessage.writeHeader(out, 18, 0, 0, 0), mismatch.directions.toByteArray());
    }
  }

  static PeerMessage read(WireReader in) {
    int kind = in.readU8();
    in.skip(3);
    int view = in.readInt();
    long round = in.readLong();
    return switch (kind) {
      case 4 -> new Abort(round, in.readBoolean(), in.readText());
      case 5 -> new ViewReport(view, round, in.readInt(), in.readOrdinal(JoinStatus.values()));
      case 6 -> new ConfirmRequest(view, round, in.readLong(), in.readBoolean());
      case 7 -> new Confirmation(in.readLong());
      case 8 -> new LeaveNotice(round);
      case 9 -> new ModelRequest(in.readText(), in.readList(in::readLong));
      case 10 -> new JoinRequest(in.readText(), in.readLong(), in.readBoolean());
      case 11 -> new HandoverAck(in.readBoolean());
      case 13 -> new SliceRequest(round, in.readLong(), in.readText(), SnapshotSlice.read(in));
      case TRANSFER_HEADER ->
          new TransferHeader(
              new SendReceiveTags.Tag(round, in.readLong(), in.readLong()), in.readText());
      case 17 -> new ReceiveReminder(round);
      case 18 -> new StepMismatch(BitSet.valueOf(in.readBytes()));
      default -> throw new MalformedMessageException("sent an unknown kind of message");
    };
  }
}
