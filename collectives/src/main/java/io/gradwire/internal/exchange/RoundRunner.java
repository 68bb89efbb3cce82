package io.gradwire.internal.exchange;

import static java.util.Objects.requireNonNull;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.internal.wire.LinkProbeHooks;
import io.gradwire.internal.wire.MalformedMessageException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.List;
import java.util.Queue;
import org.jspecify.annotations.Nullable;

/**
 * Runs the rounds of one view on one member: sends the OPEN message, checks that the calls match,
 * and drives the round's {@link RoundExchange}.
 *
 * <p>A round starts with an OPEN message to every other member, and ends only after one has arrived
 * from each. So a peer is at most one round ahead, and its early messages are queued here. Data
 * follows the OPEN message at once, with no negotiation.
 */
public final class RoundRunner {
  /**
   * The yield level of a call that {@linkplain CallSignature#leavingOnMismatch leaves on a
   * mismatch}.
   */
  private static final int MAX_YIELD_LEVEL = 255;

  /**
   * The round in progress. {@code expectedToLeave} holds the peers that made a different call, have
   * been sent our fields, and will leave the group.
   */
  private record OpenRound(
      CallSignature call,
      int yieldLevel,
      CallSignatureCheck signatureCheck,
      RoundExchange exchange,
      RoundSender sender,
      BitSet expectedToLeave) {}

  private final int view;
  private final int self;
  private final List<Integer> ranks;
  private final List<String> names;
  private final MemberMessageSender messageSink;
  private final BandwidthProber prober;
  private final List<Queue<RoundMessage>> inboxes = new ArrayList<>();
  private long round;
  private long bytesSent;
  private @Nullable OpenRound openRound;

  /**
   * {@code names} says how errors refer to each member, and {@code round} is the number of the
   * first round.
   */
  public RoundRunner(
      int view,
      int self,
      List<Integer> ranks,
      List<String> names,
      long round,
      MemberMessageSender messageSink,
      LinkProbeHooks probeHooks) {
    this.view = view;
    this.self = self;
    this.ranks = ranks;
    this.names = names;
    this.round = round;
    this.messageSink = messageSink;
    prober = new BandwidthProber(probeHooks, self, ranks.size());
    names.forEach(name -> inboxes.add(new ArrayDeque<>()));
  }

  public boolean isOpen() {
    return openRound != null;
  }

  /** Returns the bytes sent in the open round, or else in the last one. */
  public long bytesSent() {
    return openRound == null ? bytesSent : openRound.sender.bytesSent();
  }

  /**
   * Starts the next round. A member that has just joined has a {@code yieldLevel} above 0; see
   * {@link RoundMessage.Open}.
   */
  public void begin(
      CallSignature call,
      int yieldLevel,
      RoundContributionMetadata contribution,
      RoundExchange exchange) {
    CallSignatureCheck signatureCheck = new CallSignatureCheck(call, names.size());
    OpenRound next =
        new OpenRound(
            call,
            call.leavesOnMismatch() ? MAX_YIELD_LEVEL : yieldLevel,
            signatureCheck,
            exchange,
            new RoundSender(messageSink, view, round),
            new BitSet(0));
    openRound = next;
    exchange.begin(prober);
    RoundMessage.Open open =
        new RoundMessage.Open(
            call.hash(), call.specEpoch(), next.yieldLevel, contribution, prober.sample());
    sendToPeers(next.sender, open);
    handleMessage(next, self, open);
  }

  /** Queues a message from a peer, and takes ownership of it. */
  public void deliver(int peer, RoundMessage message) {
    message.enqueueIn(inboxes.get(peer));
  }

  /**
   * Does all the work that is possible without more input.
   *
   * @return the round's result, or null if the round must wait
   * @throws GradwireException if the round cannot finish
   */
  public @Nullable RoundResult advance() {
    OpenRound active = requireNonNull(openRound, "no round has begun");
    for (int peer = 0; peer < inboxes.size(); peer++) {
      readInbox(active, peer);
    }
    runExchange(active);
    if (!active.signatureCheck.allMatch() || !active.exchange.isLocalWorkDone()) {
      return null;
    }
    for (int peer = 0; peer < inboxes.size(); peer++) {
      if (needs(peer)) {
        return null;
      }
    }
    openRound = null;
    prober.onRoundFinished();
    bytesSent = active.sender.bytesSent();
    return new RoundResult(
        round++,
        view,
        ranks,
        active.signatureCheck.contributions(),
        active.exchange.resultFormat,
        active.exchange.resultParts());
  }

  private void runExchange(OpenRound active) {
    try {
      boolean progress = true;
      while (progress) {
        progress = !active.signatureCheck.hasMismatch() && active.exchange.step(active.sender);
        active.sender.flush();
      }
    } catch (CorruptPeerChunkException e) {
      throw badFrameError(errorPrefix() + names.get(e.member), e);
    }
  }

  private void readInbox(OpenRound active, int peer) {
    Queue<RoundMessage> queue = inboxes.get(peer);
    try {
      while (!queue.isEmpty()) {
        RoundMessage message = queue.element();
        boolean early = message.round() == round + 1 && active.signatureCheck.hasOpened(peer);
        if (message.view() != view || (message.round() != round && !early)) {
          throw new MalformedMessageException(
              "sent a message of view " + message.view() + ", round " + message.round());
        }
        if (early || resolveMismatch(active, peer, message)) {
          return;
        }
        handleMessage(active, peer, message.body());
        queue.remove();
      }
    } catch (MalformedMessageException e) {
      throw protocolError(errorPrefix() + names.get(peer), e);
    } catch (MismatchException e) {
      // If the peer has a higher yield level, it finds the same length mismatch and leaves, so wait
      // for a view without it.
      if (!(queue.element().body() instanceof DataMessage)
          || active.signatureCheck.yieldLevel(peer) <= active.yieldLevel) {
        throw e;
      }
    }
  }

  /**
   * Handles an OPEN message whose call differs from ours. Returns whether the peer will leave, so
   * that the round must wait for a view without it.
   *
   * @throws LeftOnMismatchException if this member is the one to leave
   */
  private boolean resolveMismatch(OpenRound active, int peer, RoundMessage message) {
    if (!(message.body() instanceof RoundMessage.Open open) || open.matches(active.call)) {
      return false;
    }
    if (active.call.leavesOnMismatch() && open.yieldLevel() < MAX_YIELD_LEVEL) {
      active.sender.flush();
      throw new LeftOnMismatchException(
          errorPrefix()
              + names.get(peer)
              + " made a different call, so this worker left the group");
    }
    if (open.yieldLevel() > active.yieldLevel && !active.expectedToLeave.get(peer)) {
      active.expectedToLeave.set(peer);
      active.sender.sendControl(peer, new RoundMessage.Explain(active.call));
    }
    return active.expectedToLeave.get(peer);
  }

  private void handleMessage(OpenRound active, int member, RoundMessage.Body body) {
    CallSignatureCheck signatureCheck = active.signatureCheck;
    if (body instanceof RoundMessage.Open open) {
      boolean hadMismatch = signatureCheck.hasMismatch();
      if (signatureCheck.recordOpen(member, open)) {
        active.exchange.onMemberOpened(member, open.contribution());
      } else if (!hadMismatch) {
        sendToPeers(active.sender, new RoundMessage.Explain(active.call));
      }
      if (signatureCheck.allMatch()) {
        List<RoundContributionMetadata> contributions = signatureCheck.contributions();
        prober.onAllOpened(contributions, signatureCheck.samples());
        active.exchange.onAllOpened(contributions);
      }
    } else if (!signatureCheck.hasOpened(member)) {
      throw new MalformedMessageException("sent data before it opened the round");
    } else if (body instanceof DataMessage dataMessage) {
      if (signatureCheck.hasMismatch()) {
        dataMessage.close();
      } else {
        active.exchange.receive(member, dataMessage);
      }
    } else if (body instanceof RoundMessage.Explain explain
        && signatureCheck.hasDifferentCall(member)) {
      throw new MismatchException(
          errorPrefix()
              + signatureCheck.describeMismatch(
                  names.get(self), names.get(member), member, explain.call()));
    }
  }

  /**
   * Whether the open round cannot finish without a member. It does not need one with which all data
   * has been exchanged.
   */
  public boolean needs(int member) {
    OpenRound active = requireNonNull(openRound, "no round has begun");
    CallSignatureCheck signatureCheck = active.signatureCheck;
    return member != self
        && (!signatureCheck.hasOpened(member)
            || signatureCheck.hasDifferentCall(member)
            || (!signatureCheck.hasMismatch()
                && (active.exchange.awaitsDataFrom(member) || active.exchange.owesDataTo(member))));
  }

  /** Whether a member's OPEN message for the open round has arrived. */
  public boolean hasOpened(int member) {
    return openRound != null && openRound.signatureCheck.hasOpened(member);
  }

  private void sendToPeers(RoundSender sender, RoundMessage.Body body) {
    for (int member = 0; member < names.size(); member++) {
      if (member != self) {
        sender.sendControl(member, body);
      }
    }
  }

  private String errorPrefix() {
    return (openRound == null ? "" : openRound.call.title() + " ") + "round " + round + ": ";
  }

  /**
   * Describes how far a peer has come in the open round, as a phrase to follow its name in an
   * error.
   */
  public String describeProgress(int peer) {
    OpenRound active = requireNonNull(openRound, "no round has begun");
    if (!active.signatureCheck.hasOpened(peer)) {
      return (round == 0 ? "has reached no round" : "has reached round " + (round - 1))
          + " and has not made this call, so all its bytes are missing";
    }
    long reached = inboxes.get(peer).isEmpty() ? round : round + 1;
    String bytes =
        active.exchange.awaitsDataFrom(peer)
            ? ", and some of its bytes are missing"
            : active.exchange.owesDataTo(peer)
                ? ", and has not received all of this worker's bytes"
                : "";
    return "has reached round " + reached + bytes;
  }

  /**
   * Returns the error for a peer that broke the protocol. {@code subject} ends with the peer's
   * name.
   */
  public static GroupLostException protocolError(String subject, MalformedMessageException cause) {
    return new GroupLostException(subject + " " + cause.messageWithRemedy());
  }

  /**
   * Returns the error for a peer whose frame cannot be decoded. {@code subject} ends with the
   * peer's name.
   */
  public static GroupLostException badFrameError(String subject, RuntimeException cause) {
    return new GroupLostException(
        subject
            + " sent a bad frame: "
            + cause.getMessage()
            + "; check that machine's memory and network");
  }

  /** Frees every queued message. */
  public void discard() {
    if (openRound != null) {
      openRound.exchange.discard();
    }
    for (Queue<RoundMessage> queue : inboxes) {
      queue.forEach(RoundMessage::discard);
      queue.clear();
    }
  }
}
