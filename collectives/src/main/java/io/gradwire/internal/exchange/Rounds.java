package io.gradwire.internal.exchange;

import static java.util.Objects.requireNonNull;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.internal.wire.MalformedException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.List;
import java.util.Queue;
import org.jspecify.annotations.Nullable;

/**
 * Runs the rounds of one view on one member: sends the OPEN message, checks that the calls match, and drives the round's {@link Exchange}.
 * <p>A round starts with an OPEN message to every other member, and ends only after one has arrived from each. So a peer is at most one round ahead, and its early messages are queued here. Data follows the OPEN message at once, with no negotiation.
 */
public final class Rounds {
  /** The yield level of a call that {@linkplain Call#yielding leaves on a mismatch}. */
  private static final int UTMOST = 255;

  /** The round in progress. {@code expectedToLeave} holds the peers that made a different call, have been sent our facts, and will leave the group. */
  private record Current(
      Call call,
      int deference,
      Agreement agreement,
      Exchange exchange,
      Sender sender,
      BitSet corrected) {}

  private final int view;
  private final int self;
  private final List<Integer> ranks;
  private final List<String> names;
  private final Outbox outbox;
  private final Surveyor surveyor;
  private final List<Queue<Message>> mail = new ArrayList<>();
  private long round;
  private long bytesSent;
  private @Nullable Current current;

  /** {@code names} says how errors refer to each member, and {@code round} is the number of the first round. */
  public Rounds(
      int view,
      int self,
      List<Integer> ranks,
      List<String> names,
      long round,
      Outbox outbox,
      Links links) {
    this.view = view;
    this.self = self;
    this.ranks = ranks;
    this.names = names;
    this.round = round;
    this.outbox = outbox;
    surveyor = new Surveyor(links, self, ranks.size());
    names.forEach(name -> mail.add(new ArrayDeque<>()));
  }

  public boolean isOpen() {
    return current != null;
  }

  /** Returns the bytes sent in the open round, or else in the last one. */
  public long bytesSent() {
    return current == null ? bytesSent : current.sender.bytes();
  }

  /** Starts the next round. A member that has just joined has a {@code yieldLevel} above 0; see {@link Message.Open}. */
  public void begin(Call call, int deference, Offer offer, Exchange exchange) {
    Agreement agreement = new Agreement(call, names.size());
    Current next =
        new Current(
            call,
            call.yields() ? UTMOST : deference,
            agreement,
            exchange,
            new Sender(outbox, view, round, agreement),
            new BitSet(0));
    current = next;
    exchange.begin(surveyor);
    Message.Open open =
        new Message.Open(call.signature(), next.deference, offer, surveyor.reading());
    sendToPeers(next.sender, open);
    take(next, self, open);
  }

  /** Queues a message from a peer, and takes ownership of it. */
  public void deliver(int peer, Message message) {
    message.waitIn(mail.get(peer));
  }

  /**
   * Does all the work that is possible without more input.
   * @return the round's result, or null if the round must wait
   * @throws GradwireException if the round cannot finish
   */
  public @Nullable Result advance() {
    Current now = requireNonNull(current, "no round has begun");
    for (int peer = 0; peer < mail.size(); peer++) {
      readMail(now, peer);
    }
    work(now);
    if (!now.agreement.isReached() || !now.exchange.isSettled()) {
      return null;
    }
    for (int peer = 0; peer < mail.size(); peer++) {
      if (needs(peer)) {
        return null;
      }
    }
    current = null;
    surveyor.finished();
    bytesSent = now.sender.bytes();
    return new Result(
        round++, view, ranks, now.agreement.offers(), now.exchange.form(), now.exchange.parts());
  }

  private void work(Current now) {
    try {
      boolean progress = true;
      while (progress) {
        progress = !now.agreement.isDisputed() && now.exchange.step(now.sender);
        now.sender.flush();
      }
    } catch (BadTermException e) {
      throw badFrame(heading() + names.get(e.member), e);
    }
  }

  private void readMail(Current now, int peer) {
    Queue<Message> queue = mail.get(peer);
    try {
      while (!queue.isEmpty()) {
        Message message = queue.element();
        boolean early = message.round() == round + 1 && now.agreement.hasOpened(peer);
        if (message.view() != view || (message.round() != round && !early)) {
          throw new MalformedException(
              "sent a message of view " + message.view() + ", round " + message.round());
        }
        if (early || givesWay(now, peer, message)) {
          return;
        }
        take(now, peer, message.body());
        queue.remove();
      }
    } catch (MalformedException e) {
      throw blame(heading() + names.get(peer), e);
    } catch (MismatchException e) {
      // If the peer has a higher yield level, it finds the same length mismatch and leaves, so wait
      // for a view without it.
      if (!(queue.element().body() instanceof Chunk)
          || now.agreement.deference(peer) <= now.deference) {
        throw e;
      }
    }
  }

  /**
   * Handles an OPEN message whose call differs from ours. Returns whether the peer will leave, so that the round must wait for a view without it.
   * @throws GaveWayException if this member is the one to leave
   */
  private boolean givesWay(Current now, int peer, Message message) {
    if (!(message.body() instanceof Message.Open open)
        || open.signature() == now.call.signature()) {
      return false;
    }
    if (now.call.yields() && open.deference() < UTMOST) {
      now.sender.flush();
      throw new GaveWayException(
          heading() + names.get(peer) + " made a different call, so this worker left the group");
    }
    if (open.deference() > now.deference && !now.corrected.get(peer)) {
      now.corrected.set(peer);
      now.sender.control(peer, new Message.Explain(now.call.explanation()));
    }
    return now.corrected.get(peer);
  }

  private void take(Current now, int member, Message.Body body) {
    Agreement agreement = now.agreement;
    if (body instanceof Message.Open open) {
      boolean disputedBefore = agreement.isDisputed();
      if (agreement.open(member, open)) {
        now.exchange.opened(member, open.offer());
      } else if (!disputedBefore) {
        sendToPeers(now.sender, new Message.Explain(now.call.explanation()));
      }
      if (agreement.isReached()) {
        List<Offer> offers = agreement.offers();
        surveyor.agreed(offers, agreement.readings());
        now.exchange.agreed(offers);
      }
    } else if (!agreement.hasOpened(member)) {
      throw new MalformedException("sent data before it opened the round");
    } else if (body instanceof Chunk chunk) {
      if (agreement.isDisputed()) {
        chunk.close();
      } else {
        now.exchange.receive(member, chunk);
      }
    } else if (body instanceof Message.Explain explain && agreement.differs(member)) {
      throw new MismatchException(
          heading() + now.call.difference(names.get(self), names.get(member), explain.facts()));
    }
  }

  /** Whether the open round cannot finish without a member. It does not need one with which all data has been exchanged. */
  public boolean needs(int member) {
    Current now = requireNonNull(current, "no round has begun");
    Agreement agreement = now.agreement;
    return member != self
        && (!agreement.hasOpened(member)
            || agreement.differs(member)
            || (!agreement.isDisputed()
                && (now.exchange.awaits(member) || now.exchange.owes(member))));
  }

  /** Whether a member's OPEN message for the open round has arrived. */
  public boolean hasOpened(int member) {
    return current != null && current.agreement.hasOpened(member);
  }

  private void sendToPeers(Sender sender, Message.Body body) {
    for (int member = 0; member < names.size(); member++) {
      if (member != self) {
        sender.control(member, body);
      }
    }
  }

  private String heading() {
    return (current == null ? "" : current.call.title() + " ") + "round " + round + ": ";
  }

  /** Describes how far a peer has come in the open round, as a phrase to follow its name in an error. */
  public String progressOf(int peer) {
    Current now = requireNonNull(current, "no round has begun");
    if (!now.agreement.hasOpened(peer)) {
      return (round == 0 ? "has reached no round" : "has reached round " + (round - 1))
          + " and has not made this call, so all its bytes are missing";
    }
    long reached = mail.get(peer).isEmpty() ? round : round + 1;
    String bytes =
        now.exchange.awaits(peer)
            ? ", and some of its bytes are missing"
            : now.exchange.owes(peer) ? ", and has not received all of this worker's bytes" : "";
    return "has reached round " + reached + bytes;
  }

  /** Returns the error for a peer that broke the protocol. {@code subject} ends with the peer's name. */
  public static GroupLostException blame(String who, MalformedException fault) {
    return new GroupLostException(who + " " + fault.phrase());
  }

  /** Returns the error for a peer whose frame cannot be decoded. {@code subject} ends with the peer's name. */
  public static GroupLostException badFrame(String who, RuntimeException fault) {
    return new GroupLostException(
        who
            + " sent a bad frame: "
            + fault.getMessage()
            + "; check that machine's memory and network");
  }

  /** Frees every queued message. */
  public void discard() {
    if (current != null) {
      current.exchange.discard();
    }
    for (Queue<Message> queue : mail) {
      queue.forEach(Message::discard);
      queue.clear();
    }
  }
}
