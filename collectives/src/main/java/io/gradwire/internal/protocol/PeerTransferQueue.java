package io.gradwire.internal.protocol;

import static java.util.Objects.requireNonNull;

import io.gradwire.MismatchException;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.exchange.RoundMessage;
import io.gradwire.internal.exchange.RoundRunner;
import io.gradwire.internal.membership.MemberInfo;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;
import java.util.ArrayDeque;
import java.util.Locale;
import java.util.Queue;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * The sends to one peer and the receives from it, for {@link PointToPoint}. The link delivers their
 * messages once and in order. A sender does not wait for the receiver's call, but stays within a
 * window of credit that the receiver buffers, so that these messages never block the link's own
 * flow control.
 */
final class PeerTransferQueue {
  /**
   * How much a peer may send ahead of this worker's receives. After subtracting message overhead
   * and credit that is not returned at once, this still exceeds the 16 MiB that users are promised.
   */
  private static final long WINDOW_BYTES = 24 << 20;

  /**
   * The credit that a message costs on top of its bytes, since its frame may have that much spare
   * capacity.
   */
  private static final int MESSAGE_OVERHEAD_BYTES = 4096;

  /**
   * If either end has joined the running group, a receive that has waited this long sends a
   * reminder to the sender.
   */
  private static final long REMINDER_NS = GroupProtocol.TICK_NS;

  /**
   * The join point at which one of the two ends joined, and a clause that describes this for
   * errors.
   */
  record JoinRecord(long joinPoint, String description) {}

  /** A transfer and the index of its next chunk, which is -1 before its header. */
  private static final class PendingTransfer {
    final PeerTransfer transfer;
    final TransferPosition position;
    final long startNs;
    long chunk = -1;
    boolean reminded;

    PendingTransfer(PeerTransfer transfer, TransferPosition position, long startNs) {
      this.transfer = transfer;
      this.position = position;
      this.startNs = startNs;
    }
  }

  /** Either a transfer's header or one of its chunks. */
  private record ReceivedItem(
      PeerMessage.@Nullable TransferHeader header, @Nullable PagedFrame chunk, long cost) {}

  private final RemotePeer peer;
  private final ProtocolEnvironment environment;
  private final Queue<PendingTransfer> sends = new ArrayDeque<>();
  private final Queue<PendingTransfer> receives = new ArrayDeque<>();
  private final Queue<ReceivedItem> received = new ArrayDeque<>();
  private final Queue<PagedFrame> spareFrames = new ArrayDeque<>();
  private long sentMessages;
  private long creditBytes = WINDOW_BYTES;

  /**
   * How much of its window the peer has used, and how much of that has been freed but not yet
   * returned as credit.
   */
  private long usedBytes;

  private long freedBytes;

  /** Null if both ends were in the group from its start. */
  private @Nullable JoinRecord joinRecord;

  private long sendsBegun;
  private long receivesBegun;

  /** The peer's latest reminder of a receive for which no send has begun, if any. */
  private PeerMessage.@Nullable ReceiveReminder reminder;

  /**
   * The rounds finished before the later half of the last received pair began, or {@code
   * Long.MAX_VALUE}.
   */
  private long pairedUntil = Long.MAX_VALUE;

  /** Whether the next chunk belongs to a notice that was skipped. */
  private boolean skipping;

  private boolean filledLink;
  private boolean yielded;
  private boolean sendsClosed;
  private boolean receivesClosed;

  PeerTransferQueue(RemotePeer peer, ProtocolEnvironment environment) {
    this.peer = peer;
    this.environment = environment;
  }

  RemotePeer peer() {
    return peer;
  }

  @Nullable JoinRecord joinRecord() {
    return joinRecord;
  }

  long pairedUntil() {
    return pairedUntil;
  }

  void beginAt(JoinRecord joined) {
    joinRecord = joined;
  }

  void add(PeerTransfer transfer, TransferPosition position) {
    // A notice needs no matching receive, so it may be left unreceived at any call.
    PendingTransfer pending =
        new PendingTransfer(
            transfer,
            isNotice(transfer) ? new TransferPosition(position.rounds(), false) : position,
            environment.nowNs());
    if (transfer.isSend()) {
      sends.add(pending);
      sendsBegun++;
    } else {
      receives.add(pending);
      receivesBegun++;
    }
  }

  private static boolean isNotice(PeerTransfer transfer) {
    return transfer.description().startsWith(PeerTransfer.NOTICE);
  }

  boolean isInUse(boolean sending) {
    return sending ? isSending() : !receives.isEmpty() || !received.isEmpty();
  }

  /**
   * Returns how many rounds preceded the peer's transfer for which this worker has begun no
   * matching send (or receive). Returns {@code Long.MAX_VALUE} if no such transfer is known.
   */
  long unmatchedSinceRound(boolean sending) {
    if (sending) {
      return reminder != null && reminder.serial() >= sendsBegun
          ? reminder.rounds()
          : Long.MAX_VALUE;
    }
    PeerMessage.TransferHeader next = received.isEmpty() ? null : received.element().header;
    return next != null && next.position().exact() && receives.isEmpty()
        ? next.position().rounds()
        : Long.MAX_VALUE;
  }

  boolean isSending() {
    return !sends.isEmpty();
  }

  boolean hasSent() {
    return sentMessages > 0;
  }

  /** Whether the peer has sent or asked for something that has not been handled yet. */
  boolean hasPendingInput() {
    return !received.isEmpty()
        || (unmatchedSinceRound(true) < Long.MAX_VALUE && peer.lossReason() == null);
  }

  /** Returns the transfer that has waited longest, or null. */
  @Nullable PeerTransfer oldestTransfer() {
    PendingTransfer oldest = oldest();
    return oldest == null ? null : oldest.transfer;
  }

  private @Nullable PendingTransfer oldest() {
    PendingTransfer send = sends.peek();
    PendingTransfer receive = receives.peek();
    return send == null || (receive != null && receive.startNs < send.startNs) ? receive : send;
  }

  boolean isOverdue() {
    PendingTransfer oldest = oldest();
    return oldest != null && environment.nowNs() - oldest.startNs >= oldest.transfer.timeoutNs();
  }

  void onMessage(PeerMessage.TransferHeader header) {
    received.add(new ReceivedItem(header, null, chargeWindow(header.description().length())));
  }

  void onMessage(PeerMessage.ReceiveReminder waiting) {
    reminder = waiting;
  }

  void onMessage(PeerMessage.Credit credit) {
    if (credit.bytes() < 0 || credit.bytes() > WINDOW_BYTES - creditBytes) {
      throw new MalformedMessageException("returned flow-control credit that was never used");
    }
    creditBytes += credit.bytes();
  }

  /** Copies a received chunk, given with its message header. */
  void receive(ByteBuf message) {
    new WireReader(message).skip(RoundMessage.HEADER_BYTES);
    long cost = chargeWindow(message.readableBytes());
    // A spare frame may be far larger than this chunk, and resizing frees the excess.
    PagedFrame chunk = spareFrames.isEmpty() ? new PagedFrame() : spareFrames.remove();
    chunk.resize(message.readableBytes());
    chunk.write(0, message.nioBuffer());
    received.add(new ReceivedItem(null, chunk, cost));
  }

  private long chargeWindow(int bytes) {
    if (usedBytes >= WINDOW_BYTES) {
      throw new MalformedMessageException("sent more than its flow-control window allows");
    }
    usedBytes += bytes + MESSAGE_OVERHEAD_BYTES;
    return (long) bytes + MESSAGE_OVERHEAD_BYTES;
  }

  /**
   * Whether the queue has just let a round use the link first, and wants the capacity that remains.
   */
  boolean hasYielded() {
    return yielded;
  }

  /**
   * After filling the link, the queue yields once. Otherwise a round would wait for the whole
   * tensor.
   */
  private void sendWhileWritable() {
    yielded = filledLink && peer.link.isWritable();
    filledLink &= !yielded;
    while (!yielded
        && !sends.isEmpty()
        && creditBytes > 0
        && peer.lossReason() == null
        && peer.link.isWritable()) {
      send(sends.element());
      advanceHead(sends);
      filledLink = !sends.isEmpty();
    }
  }

  /** Sends and decodes as much as possible. */
  void advance(MemberInfo self, Pairing pairing) {
    sendWhileWritable();
    while (!sends.isEmpty() && peer.lossReason() != null && isNotice(sends.element().transfer)) {
      sends.remove().transfer.complete(null);
    }
    while (!receives.isEmpty() && !received.isEmpty()) {
      PeerMessage.TransferHeader announced = received.element().header;
      if (shouldSkip(announced)) {
        releaseWindow(received.remove());
        continue;
      }
      if (announced != null) {
        TransferPosition asked = receives.element().position;
        if (!pairing.admits(self.rank(), this, announced.position(), asked)) {
          return;
        }
        pairedUntil = Math.max(announced.position().rounds(), asked.rounds());
      }
      ReceivedItem next = received.remove();
      consume(receives.element(), next, self);
      advanceHead(receives);
      releaseWindow(next);
    }
    sendReminderIfDue();
  }

  /** Whether the next received item is part of a notice that the next receive does not accept. */
  private boolean shouldSkip(PeerMessage.@Nullable TransferHeader announced) {
    boolean skipped = skipping;
    PendingTransfer next = receives.element();
    skipping =
        announced != null
            && next.chunk < 0
            && announced.description().startsWith(PeerTransfer.NOTICE)
            && !next.transfer.accepts(announced.description());
    receivesBegun += skipping ? 1 : 0;
    return announced == null ? skipped : skipping;
  }

  private void releaseWindow(ReceivedItem taken) {
    freedBytes += taken.cost;
    if (freedBytes >= WINDOW_BYTES / 8) {
      peer.send(new PeerMessage.Credit(freedBytes));
      usedBytes -= freedBytes;
      freedBytes = 0;
    }
  }

  private void sendReminderIfDue() {
    PendingTransfer next = receives.peek();
    if (joinRecord != null
        && next != null
        && next.chunk < 0
        && next.position.exact()
        && !next.reminded
        && environment.nowNs() - next.startNs >= REMINDER_NS) {
      next.reminded = true;
      peer.send(
          new PeerMessage.ReceiveReminder(next.position.rounds(), receivesBegun - receives.size()));
    }
  }

  private static void advanceHead(Queue<PendingTransfer> queue) {
    PendingTransfer pending = queue.element();
    if (++pending.chunk == pending.transfer.chunks()) {
      queue.remove().transfer.complete(null);
    }
  }

  private void send(PendingTransfer pending) {
    int size = pending.transfer.description().length();
    if (pending.chunk < 0) {
      peer.send(new PeerMessage.TransferHeader(pending.position, pending.transfer.description()));
    } else {
      PagedFrame chunk = spareFrames.isEmpty() ? new PagedFrame() : spareFrames.remove();
      pending.transfer.encode(pending.chunk, sentMessages, chunk);
      size = (int) chunk.size();
      peer.send(PeerMessage.TRANSFER_CHUNK, size, bytes -> chunk.read(0, bytes));
      spareFrames.add(chunk);
    }
    sentMessages++;
    creditBytes -= size + MESSAGE_OVERHEAD_BYTES;
  }

  private void consume(PendingTransfer pending, ReceivedItem next, MemberInfo self) {
    PeerTransfer transfer = pending.transfer;
    String description = next.header == null ? null : next.header.description();
    if ((pending.chunk < 0) != (description != null)) {
      throw RoundRunner.protocolError(
          transfer.errorPrefix() + peer.memberInfo,
          new MalformedMessageException("sent a chunk out of turn"));
    }
    if (next.chunk != null) {
      try {
        transfer.decode(pending.chunk, next.chunk);
      } catch (CorruptAddendException e) {
        throw RoundRunner.badFrameError(transfer.errorPrefix() + peer.memberInfo, e);
      }
      spareFrames.add(next.chunk);
    } else if (!transfer.accepts(requireNonNull(description))) {
      throw new MismatchException(
          String.format(
              Locale.ROOT,
              "%s%s sends %.300s, but %s expects %s; pass the same length, type and compression at"
                  + " both ends",
              transfer.errorPrefix(),
              peer.memberInfo,
              description,
              self,
              transfer.description()));
    }
  }

  /**
   * Fails the transfers of one direction, and drops the peer's matching halves. Returns whether
   * that direction was still open.
   */
  boolean closeDirection(boolean sending, Function<PeerTransfer, RuntimeException> cause) {
    boolean first = !(sending ? sendsClosed : receivesClosed);
    if (sending) {
      sendsClosed = true;
      reminder = null;
    } else {
      receivesClosed = true;
      received.clear();
    }
    fail(sending ? sends : receives, cause);
    return first;
  }

  /** Fails every transfer. */
  void fail(Function<PeerTransfer, RuntimeException> cause) {
    fail(sends, cause);
    fail(receives, cause);
  }

  private static void fail(
      Queue<PendingTransfer> queue, Function<PeerTransfer, RuntimeException> cause) {
    while (!queue.isEmpty()) {
      PeerTransfer transfer = queue.remove().transfer;
      transfer.complete(cause.apply(transfer));
    }
  }
}
