package io.gradwire.internal.protocol;

import static java.util.Objects.requireNonNull;

import io.gradwire.MismatchException;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.exchange.RoundRunner;
import io.gradwire.internal.membership.MemberInfo;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.transport.internal.StreamId;
import java.util.ArrayDeque;
import java.util.Locale;
import java.util.Queue;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * The sends to one peer and the receives from it, for {@link PointToPoint}. The link delivers their
 * messages once and in order, on its {@link StreamId#SENDS} stream. A sender does not wait for the
 * receiver's call until the receiver's {@link ReadAheadBuffer} is full.
 *
 * <p>{@link SendReceiveTags} decide which send a receive may take. A send whose step has ended is
 * discarded, and a receive fails once the peer has gone on to a later round without sending.
 */
final class PeerTransferQueue {
  /** In an elastic group, a receive that has waited this long asks whether its send will come. */
  private static final long REMINDER_NS = MemberStateMachine.TICK_NS;

  private static final long NO_ROUND = -1;

  private static final String NOTHING_SENT =
      "it has gone on to its next collective call, and has no tensor of this step for this receive;"
          + " "
          + PointToPoint.SAME_STEP_REMEDY;

  /** A transfer and the index of its next chunk, which is -1 before its header. */
  private static final class PendingTransfer {
    final PeerTransfer transfer;
    final SendReceiveTags.Tag tag;
    final long startNs;
    long chunk = -1;
    boolean reminded;

    PendingTransfer(PeerTransfer transfer, SendReceiveTags.Tag tag, long startNs) {
      this.transfer = transfer;
      this.tag = tag;
      this.startNs = startNs;
    }
  }

  final ReadAheadBuffer received = new ReadAheadBuffer();
  private final RemotePeer peer;
  private final ProtocolEnvironment environment;
  private final Queue<PendingTransfer> sends = new ArrayDeque<>();
  private final Queue<PendingTransfer> receives = new ArrayDeque<>();
  private final PagedFrame outgoingChunk = new PagedFrame();
  private long sentMessages;

  /** The round of the receive in which the peer waits, until its reminder has been answered. */
  private long remindedRound = NO_ROUND;

  /** The latest step in which a receive from the peer, or a send of the peer, had no partner. */
  private long unmatchedStep = NO_ROUND;

  /** Whether the next chunks belong to a send that no receive takes. */
  private boolean discarding;

  private boolean outOfStep;

  PeerTransferQueue(RemotePeer peer, ProtocolEnvironment environment) {
    this.peer = peer;
    this.environment = environment;
  }

  RemotePeer peer() {
    return peer;
  }

  void add(PeerTransfer transfer, SendReceiveTags.Tag tag) {
    Queue<PendingTransfer> queue = transfer.isSend ? sends : receives;
    queue.add(new PendingTransfer(transfer, tag, environment.nowNs()));
  }

  private static boolean isNotice(String description) {
    return description.startsWith(PeerTransfer.NOTICE);
  }

  /** Whether the peer's sends are {@linkplain SendReceiveTags out of step} with our receives. */
  boolean isOutOfStep() {
    return outOfStep;
  }

  boolean hasSent() {
    return sentMessages > 0;
  }

  /** Whether the peer has sent or asked for something that has not been handled yet. */
  boolean hasPendingInput() {
    return !received.isEmpty() || (remindedRound != NO_ROUND && peer.lossReason() == null);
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
    return oldest != null
        && environment.nowNs() - oldest.startNs >= oldest.transfer.timeout.toNanos();
  }

  void onMessage(PeerMessage.ReceiveReminder reminder) {
    remindedRound = reminder.round();
  }

  /** Sends and decodes as much as possible. */
  void advance(MemberInfo self, SendReceiveTags tags) {
    while (!sends.isEmpty() && peer.lossReason() == null && peer.link.isWritable(StreamId.SENDS)) {
      send(sends.element());
      advanceHead(sends);
    }
    while (!sends.isEmpty()
        && peer.lossReason() != null
        && isNotice(sends.element().transfer.description)) {
      sends.remove().transfer.completion.complete(null);
    }
    receiveAvailable(self, tags);
    if (tags.isEnabled()) {
      sendReminderIfDue();
      answerReminder(tags);
    }
  }

  private void receiveAvailable(MemberInfo self, SendReceiveTags tags) {
    while (!received.isEmpty()) {
      PendingTransfer next = receives.peek();
      PeerMessage.TransferHeader header =
          next == null || next.chunk < 0 ? received.first().header() : null;
      if (header != null) {
        discarding = shouldDiscard(header, next == null ? tags.current() : next.tag);
      }
      // A notice needs no receive, so it may be taken in any round.
      boolean startsTensor = header != null && !isNotice(header.description());
      if (discarding) {
        received.remove();
      } else if (next == null) {
        return;
      } else if (startsTensor && requireNonNull(header).tag().round() > next.tag.round()) {
        recordUnmatched(next.tag);
        receives.remove().transfer.fail(IllegalStateException::new, NOTHING_SENT);
      } else if (startsTensor && tags.isStableSince(unmatchedStep)) {
        outOfStep = true;
        return;
      } else {
        consume(next, received.remove(), self);
        advanceHead(receives);
      }
    }
  }

  /** Whether this announcement is of no use to the next receive, which has the given tag. */
  private boolean shouldDiscard(PeerMessage.TransferHeader header, SendReceiveTags.Tag receiveTag) {
    String description = header.description();
    SendReceiveTags.Tag sendTag = header.tag();
    if (description.isEmpty()) {
      return sendTag.round() <= receiveTag.round();
    }
    if (isNotice(description)) {
      return !receives.isEmpty() && !receives.element().transfer.accepts(description);
    }
    // Invariant: a receive takes no send of an earlier step.
    boolean stepHasEnded = sendTag.step() < receiveTag.step();
    if (stepHasEnded) {
      recordUnmatched(sendTag);
    }
    return stepHasEnded;
  }

  /**
   * Records a half without a partner. Whether the members have changed shows only once its round
   * has finished, so that is checked before the next tensor is taken.
   */
  private void recordUnmatched(SendReceiveTags.Tag half) {
    unmatchedStep = Math.max(unmatchedStep, half.step());
  }

  private void sendReminderIfDue() {
    PendingTransfer next = receives.peek();
    if (next != null
        && next.chunk < 0
        && !next.reminded
        && environment.nowNs() - next.startNs >= REMINDER_NS) {
      next.reminded = true;
      peer.send(new PeerMessage.ReceiveReminder(next.tag.round()));
    }
  }

  /** Tells a waiting peer when no send of its round can follow any more. */
  private void answerReminder(SendReceiveTags tags) {
    if (remindedRound == NO_ROUND || !sends.isEmpty() || !peer.link.isWritable(StreamId.SENDS)) {
      return;
    }
    SendReceiveTags.Tag tag = tags.current();
    if (remindedRound < tag.round()) {
      remindedRound = NO_ROUND;
      peer.send(StreamId.SENDS, new PeerMessage.TransferHeader(tag, ""));
    }
  }

  private static void advanceHead(Queue<PendingTransfer> queue) {
    PendingTransfer pending = queue.element();
    if (++pending.chunk == pending.transfer.chunks()) {
      queue.remove().transfer.completion.complete(null);
    }
  }

  private void send(PendingTransfer pending) {
    if (pending.chunk < 0) {
      peer.send(
          StreamId.SENDS,
          new PeerMessage.TransferHeader(pending.tag, pending.transfer.description));
    } else {
      pending.transfer.encode(pending.chunk, sentMessages, outgoingChunk);
      peer.sendTransferChunk(outgoingChunk);
    }
    sentMessages++;
  }

  private void consume(PendingTransfer pending, ReadAheadBuffer.Item next, MemberInfo self) {
    PeerTransfer transfer = pending.transfer;
    String description = next.header() == null ? null : next.header().description();
    if ((pending.chunk < 0) != (description != null)) {
      throw RoundRunner.protocolError(
          transfer.errorPrefix() + peer.memberInfo,
          new MalformedMessageException("sent a chunk out of turn"));
    }
    if (next.chunk() != null) {
      try {
        transfer.decode(pending.chunk, next.chunk());
      } catch (CorruptAddendException e) {
        throw RoundRunner.badFrameError(transfer.errorPrefix() + peer.memberInfo, e);
      }
      received.recycle(next.chunk());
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
              transfer.description));
    }
  }

  /** Removes the receives, and passes each to an action that fails it. */
  void failReceives(Consumer<PeerTransfer> failure) {
    while (!receives.isEmpty()) {
      failure.accept(receives.remove().transfer);
    }
  }

  /** The same for all transfers. */
  void fail(Consumer<PeerTransfer> failure) {
    while (!sends.isEmpty()) {
      failure.accept(sends.remove().transfer);
    }
    failReceives(failure);
  }
}
