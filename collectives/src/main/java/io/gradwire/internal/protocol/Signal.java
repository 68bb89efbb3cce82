package io.gradwire.internal.protocol;

import io.gradwire.internal.exchange.Message;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.netty.buffer.ByteBuf;
import java.util.List;

/** A control message between workers that belongs to no round. It has the header of {@link Message}, with zero for a view or round that it does not need. Kinds are numbered from 4, in the order of this file. */
sealed interface Signal {
  /** The sender is leaving the group after a failure. The reason lets the others name the root cause. */
  record Abort(long round, boolean mismatch, String reason) implements Signal {}

  /**
   * A member's first message in a view, after which it finishes no round in an older view.
   * @param lastView the view in which it finished its last round
   */
  record Report(int view, long finished, int lastView, Standing standing) implements Signal {}

  /**
   * Asks for a {@link Confirmation} once the receiver has finished this many rounds, in this view.
   *
   * @param finishesJob see {@link Leadership}
   */
  record Inquiry(int view, long finished, long serial, boolean finishesJob) implements Signal {}

  /** Answers an {@link Inquiry}. */
  record Confirmation(long serial) implements Signal {}

  /** The sender makes no more calls, and every member has confirmed this many rounds. */
  record Farewell(long finished) implements Signal {}

  /** A joiner asks for a snapshot of a reducer's model, and for every result from then on. */
  record Follow(String subject) implements Signal {}

  /** A joiner has caught up, and waits for the group to reach this position in its {@link Trail}. */
  record Knock(long door, long after, long repeats, String title) implements Signal {}

  /** A successor has received a leaver's residuals, and reports whether it has accepted them. */
  record Receipt(boolean taken) implements Signal {}

  /** Starts a {@link Letter}, and cancels an incomplete one. */
  record Envelope(Letter.Kind kind, List<Long> sizes) implements Signal {}

  /** The kind of the message that carries the next bytes of a bulk message. */
  int PIECE = 13;

  /** Starts the transfer of a tensor in a {@link Lane}. */
  record Consignment(Place place, String what) implements Signal {}

  /** Allows the receiver's {@link Lane} to send this many more bytes. */
  record Room(long bytes) implements Signal {}

  /** The kind of the message that carries the next chunk of a transfer. */
  int GOODS = 16;

  /** The sender is waiting in receive number {@code serial} of its {@link Lane}, which began after {@code rounds} rounds. */
  record Reminder(long rounds, long serial) implements Signal {}

  /** Adds to the receiver's {@link Straddles}. */
  record Hearsay(List<Straddles.Fact> facts) implements Signal {}

  @SuppressWarnings("EnumOrdinal")
  default void write(ByteBuf out) {
    if (this instanceof Abort abort) {
      Fields.writeText(
          Message.header(out, 4, 0, 0, abort.round).writeBoolean(abort.mismatch), abort.reason);
    } else if (this instanceof Report report) {
      Message.header(out, 5, 0, report.view, report.finished)
          .writeIntLE(report.lastView)
          .writeByte(report.standing.ordinal());
    } else if (this instanceof Inquiry inquiry) {
      Message.header(out, 6, 0, inquiry.view, inquiry.finished)
          .writeLongLE(inquiry.serial)
          .writeBoolean(inquiry.finishesJob);
    } else if (this instanceof Confirmation confirmation) {
      Message.header(out, 7, 0, 0, 0).writeLongLE(confirmation.serial);
    } else if (this instanceof Farewell farewell) {
      Message.header(out, 8, 0, 0, farewell.finished);
    } else if (this instanceof Follow follow) {
      Fields.writeText(Message.header(out, 9, 0, 0, 0), follow.subject);
    } else if (this instanceof Knock knock) {
      Fields.writeText(
          Message.header(out, 10, 0, 0, 0)
              .writeLongLE(knock.door)
              .writeLongLE(knock.after)
              .writeLongLE(knock.repeats),
          knock.title);
    } else if (this instanceof Receipt receipt) {
      Message.header(out, 11, 0, 0, 0).writeBoolean(receipt.taken);
    } else if (this instanceof Envelope envelope) {
      Fields.writeList(
          Message.header(out, 12, 0, 0, 0).writeByte(envelope.kind.ordinal()),
          envelope.sizes,
          out::writeLongLE);
    } else if (this instanceof Consignment consignment) {
      Place place = consignment.place;
      Fields.writeText(
          Message.header(out, 14, 0, 0, place.rounds()).writeBoolean(place.exact()),
          consignment.what);
    } else if (this instanceof Room room) {
      Message.header(out, 15, 0, 0, 0).writeLongLE(room.bytes);
    } else if (this instanceof Reminder reminder) {
      Message.header(out, 17, 0, 0, reminder.rounds).writeLongLE(reminder.serial);
    } else if (this instanceof Hearsay hearsay) {
      Fields.writeList(
          Message.header(out, 18, 0, 0, 0),
          hearsay.facts,
          fact ->
              out.writeIntLE(fact.way().from())
                  .writeIntLE(fact.way().to())
                  .writeLongLE(fact.door())
                  .writeBoolean(fact.straddled()));
    }
  }

  static Signal read(Fields in) {
    int kind = in.u8();
    in.skip(3);
    int view = in.i32();
    long round = in.i64();
    return switch (kind) {
      case 4 -> new Abort(round, in.flag(), in.text());
      case 5 -> new Report(view, round, in.i32(), in.oneOf(Standing.values()));
      case 6 -> new Inquiry(view, round, in.i64(), in.flag());
      case 7 -> new Confirmation(in.i64());
      case 8 -> new Farewell(round);
      case 9 -> new Follow(in.text());
      case 10 -> new Knock(in.i64(), in.i64(), in.i64(), in.text());
      case 11 -> new Receipt(in.flag());
      case 12 -> new Envelope(in.oneOf(Letter.Kind.values()), in.list(in::i64));
      case 14 -> new Consignment(new Place(round, in.flag()), in.text());
      case 15 -> new Room(in.i64());
      case 17 -> new Reminder(round, in.i64());
      case 18 ->
          new Hearsay(
              in.list(
                  () ->
                      new Straddles.Fact(
                          new Straddles.Way(in.i32(), in.i32()), in.i64(), in.flag())));
      default -> throw new MalformedException("sent an unknown kind of message");
    };
  }
}
