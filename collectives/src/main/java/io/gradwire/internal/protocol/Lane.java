package io.gradwire.internal.protocol;

import static java.util.Objects.requireNonNull;

import io.gradwire.MismatchException;
import io.gradwire.compress.internal.codec.CorruptTermException;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.exchange.Message;
import io.gradwire.internal.exchange.Rounds;
import io.gradwire.internal.membership.Applicant;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.internal.wire.Network;
import io.netty.buffer.ByteBuf;
import java.util.ArrayDeque;
import java.util.Locale;
import java.util.Queue;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** The sends to one peer and the receives from it, for {@link Courier}. The link delivers their messages once and in order. A sender does not wait for the receiver's call, but stays within a window of credit that the receiver buffers, so that these messages never block the link's own flow control. */
final class Lane {
  /** How much a peer may send ahead of this worker's receives. After subtracting message overhead and credit that is not returned at once, this still exceeds the 16 MiB that users are promised. */
  private static final long ROOM_BYTES = 24 << 20;

  /** The credit that a message costs on top of its bytes, since its frame may have that much spare capacity. */
  private static final int MESSAGE_COST = 4096;

  /** If either end has joined the running group, a receive that has waited this long sends a reminder to the sender. */
  private static final long REMINDER_NS = Participant.TICK_NS;

  /** The join point at which one of the two ends joined, and a clause that describes this for errors. */
  record Entry(long door, String event) {}

  /** A transfer and the index of its next chunk, which is -1 before its header. */
  private static final class Errand {
    final Transfer transfer;
    final Place place;
    final long startNs;
    long piece = -1;
    boolean reminded;

    Errand(Transfer transfer, Place place, long startNs) {
      this.transfer = transfer;
      this.place = place;
      this.startNs = startNs;
    }
  }

  /** Either a transfer's header or one of its chunks. */
  private record Arrived(
      Signal.@Nullable Consignment consignment, @Nullable PagedFrame piece, long cost) {}

  private final Peer peer;
  private final Network network;
  private final Queue<Errand> sends = new ArrayDeque<>();
  private final Queue<Errand> receives = new ArrayDeque<>();
  private final Queue<Arrived> arrived = new ArrayDeque<>();
  private final Queue<PagedFrame> spare = new ArrayDeque<>();
  private long sentMessages;
  private long creditBytes = ROOM_BYTES;

  /** How much of its window the peer has used, and how much of that has been freed but not yet returned as credit. */
  private long usedBytes;

  private long freedBytes;

  /** Null if both ends were in the group from its start. */
  private @Nullable Entry entry;

  private long sendsBegun;
  private long receivesBegun;

  /** The peer's latest reminder of a receive for which no send has begun, if any. */
  private Signal.@Nullable Reminder reminder;

  /** The rounds finished before the later half of the last received pair began, or {@code Long.MAX_VALUE}. */
  private long pairedUntil = Long.MAX_VALUE;

  /** Whether the next chunk belongs to a notice that was skipped. */
  private boolean skipping;

  private boolean filled;
  private boolean yielded;
  private boolean sendsShut;
  private boolean receivesShut;

  Lane(Peer peer, Network network) {
    this.peer = peer;
    this.network = network;
  }

  Peer peer() {
    return peer;
  }

  @Nullable Entry entry() {
    return entry;
  }

  long pairedUntil() {
    return pairedUntil;
  }

  void beginAt(Entry joined) {
    entry = joined;
  }

  void add(Transfer transfer, Place place) {
    // A notice needs no matching receive, so it may be left unreceived at any call.
    Errand errand =
        new Errand(
            transfer,
            isNotice(transfer) ? new Place(place.rounds(), false) : place,
            network.nowNs());
    if (transfer.sends()) {
      sends.add(errand);
      sendsBegun++;
    } else {
      receives.add(errand);
      receivesBegun++;
    }
  }

  private static boolean isNotice(Transfer transfer) {
    return transfer.what().startsWith(Transfer.NOTICE);
  }

  boolean isInUse(boolean sending) {
    return sending ? isSending() : !receives.isEmpty() || !arrived.isEmpty();
  }

  /** Returns how many rounds preceded the peer's transfer for which this worker has begun no matching send (or receive). Returns {@code Long.MAX_VALUE} if no such transfer is known. */
  long unanswered(boolean sending) {
    if (sending) {
      return reminder != null && reminder.serial() >= sendsBegun
          ? reminder.rounds()
          : Long.MAX_VALUE;
    }
    Signal.Consignment next = arrived.isEmpty() ? null : arrived.element().consignment;
    return next != null && next.place().exact() && receives.isEmpty()
        ? next.place().rounds()
        : Long.MAX_VALUE;
  }

  boolean isSending() {
    return !sends.isEmpty();
  }

  boolean hasSent() {
    return sentMessages > 0;
  }

  /** Whether the peer has sent or asked for something that has not been handled yet. */
  boolean hasArrivals() {
    return !arrived.isEmpty() || (unanswered(true) < Long.MAX_VALUE && peer.loss() == null);
  }

  /** Returns the transfer that has waited longest, or null. */
  @Nullable Transfer waiting() {
    Errand oldest = oldest();
    return oldest == null ? null : oldest.transfer;
  }

  private @Nullable Errand oldest() {
    Errand send = sends.peek();
    Errand receive = receives.peek();
    return send == null || (receive != null && receive.startNs < send.startNs) ? receive : send;
  }

  boolean isOverdue() {
    Errand oldest = oldest();
    return oldest != null && network.nowNs() - oldest.startNs >= oldest.transfer.timeoutNs();
  }

  void hear(Signal.Consignment consignment) {
    arrived.add(new Arrived(consignment, null, admit(consignment.what().length())));
  }

  void hear(Signal.Reminder waiting) {
    reminder = waiting;
  }

  void hear(Signal.Room room) {
    if (room.bytes() < 0 || room.bytes() > ROOM_BYTES - creditBytes) {
      throw new MalformedException("returned flow-control credit that was never used");
    }
    creditBytes += room.bytes();
  }

  /** Copies a received chunk, given with its message header. */
  void receive(ByteBuf message) {
    new Fields(message).skip(Message.HEADER_BYTES);
    long cost = admit(message.readableBytes());
    // A spare frame may be far larger than this chunk, and resizing frees the excess.
    PagedFrame piece = spare.isEmpty() ? new PagedFrame() : spare.remove();
    piece.resize(message.readableBytes());
    piece.write(0, message.nioBuffer());
    arrived.add(new Arrived(null, piece, cost));
  }

  private long admit(int bytes) {
    if (usedBytes >= ROOM_BYTES) {
      throw new MalformedException("sent more than its flow-control window allows");
    }
    usedBytes += bytes + MESSAGE_COST;
    return (long) bytes + MESSAGE_COST;
  }

  /** Whether the queue has just let a round use the link first, and wants the capacity that remains. */
  boolean hasYielded() {
    return yielded;
  }

  /** After filling the link, the queue yields once. Otherwise a round would wait for the whole tensor. */
  private void sendSome() {
    yielded = filled && peer.tether.isWritable();
    filled &= !yielded;
    while (!yielded
        && !sends.isEmpty()
        && creditBytes > 0
        && peer.loss() == null
        && peer.tether.isWritable()) {
      send(sends.element());
      step(sends);
      filled = !sends.isEmpty();
    }
  }

  /** Sends and decodes as much as possible. */
  void advance(Applicant self, Pairing pairing) {
    sendSome();
    while (!sends.isEmpty() && peer.loss() != null && isNotice(sends.element().transfer)) {
      sends.remove().transfer.end(null);
    }
    while (!receives.isEmpty() && !arrived.isEmpty()) {
      Signal.Consignment announced = arrived.element().consignment;
      if (skips(announced)) {
        free(arrived.remove());
        continue;
      }
      if (announced != null) {
        Place asked = receives.element().place;
        if (!pairing.admits(self.rank(), this, announced.place(), asked)) {
          return;
        }
        pairedUntil = Math.max(announced.place().rounds(), asked.rounds());
      }
      Arrived next = arrived.remove();
      take(receives.element(), next, self);
      step(receives);
      free(next);
    }
    remind();
  }

  /** Whether the next received item is part of a notice that the next receive does not accept. */
  private boolean skips(Signal.@Nullable Consignment announced) {
    boolean skipped = skipping;
    Errand next = receives.element();
    skipping =
        announced != null
            && next.piece < 0
            && announced.what().startsWith(Transfer.NOTICE)
            && !next.transfer.accepts(announced.what());
    receivesBegun += skipping ? 1 : 0;
    return announced == null ? skipped : skipping;
  }

  private void free(Arrived taken) {
    freedBytes += taken.cost;
    if (freedBytes >= ROOM_BYTES / 8) {
      peer.send(new Signal.Room(freedBytes));
      usedBytes -= freedBytes;
      freedBytes = 0;
    }
  }

  private void remind() {
    Errand next = receives.peek();
    if (entry != null
        && next != null
        && next.piece < 0
        && next.place.exact()
        && !next.reminded
        && network.nowNs() - next.startNs >= REMINDER_NS) {
      next.reminded = true;
      peer.send(new Signal.Reminder(next.place.rounds(), receivesBegun - receives.size()));
    }
  }

  private static void step(Queue<Errand> errands) {
    Errand errand = errands.element();
    if (++errand.piece == errand.transfer.pieces()) {
      errands.remove().transfer.end(null);
    }
  }

  private void send(Errand errand) {
    int size = errand.transfer.what().length();
    if (errand.piece < 0) {
      peer.send(new Signal.Consignment(errand.place, errand.transfer.what()));
    } else {
      PagedFrame piece = spare.isEmpty() ? new PagedFrame() : spare.remove();
      errand.transfer.encode(errand.piece, sentMessages, piece);
      size = (int) piece.size();
      peer.send(Signal.GOODS, size, bytes -> piece.read(0, bytes));
      spare.add(piece);
    }
    sentMessages++;
    creditBytes -= size + MESSAGE_COST;
  }

  private void take(Errand errand, Arrived next, Applicant self) {
    Transfer transfer = errand.transfer;
    String what = next.consignment == null ? null : next.consignment.what();
    if ((errand.piece < 0) != (what != null)) {
      throw Rounds.blame(
          transfer.heading() + peer.applicant, new MalformedException("sent a chunk out of turn"));
    }
    if (next.piece != null) {
      try {
        transfer.decode(errand.piece, next.piece);
      } catch (CorruptTermException e) {
        throw Rounds.badFrame(transfer.heading() + peer.applicant, e);
      }
      spare.add(next.piece);
    } else if (!transfer.accepts(requireNonNull(what))) {
      throw new MismatchException(
          String.format(
              Locale.ROOT,
              "%s%s sends %.300s, but %s expects %s; pass the same length, type and compression at"
                  + " both ends",
              transfer.heading(),
              peer.applicant,
              what,
              self,
              transfer.what()));
    }
  }

  /** Fails the transfers of one direction, and drops the peer's matching halves. Returns whether that direction was still open. */
  boolean shut(boolean sending, Function<Transfer, RuntimeException> cause) {
    boolean first = !(sending ? sendsShut : receivesShut);
    if (sending) {
      sendsShut = true;
      reminder = null;
    } else {
      receivesShut = true;
      arrived.clear();
    }
    fail(sending ? sends : receives, cause);
    return first;
  }

  /** Fails every transfer. */
  void fail(Function<Transfer, RuntimeException> cause) {
    fail(sends, cause);
    fail(receives, cause);
  }

  private static void fail(Queue<Errand> errands, Function<Transfer, RuntimeException> cause) {
    while (!errands.isEmpty()) {
      Transfer transfer = errands.remove().transfer;
      transfer.end(cause.apply(transfer));
    }
  }
}
