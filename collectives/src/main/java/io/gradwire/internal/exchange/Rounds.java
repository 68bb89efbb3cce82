package io.gradwire.internal.exchange;

import static java.util.Objects.requireNonNull;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.Parcel;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * One member's side of the sequence of rounds.
 *
 * <p>A round opens with a message to every other member and ends only after hearing from each, so a
 * peer is at most one round ahead; its early messages wait here. Data follows the opening at once,
 * with no negotiation. A lost peer fails a round only if the round still needs it: a peer that has
 * sent everything may close while we finish.
 */
public final class Rounds {
  private static final int MAX_REASON_CHARS = 2000;

  /** What a finished round leaves. The offers are in the order of the view. */
  public record Outcome(long number, List<Offer> offers, long bytesSent) {}

  private record Current(Call call, Agreement agreement, Exchange exchange, Sender sender) {}

  /** Why a peer has gone, and the round in which it found a mismatch, or -1. */
  private record Loss(String reason, long mismatchRound) {}

  private final int view;
  private final int self;
  private final List<String> names;
  private final Outbox outbox;
  private final List<Queue<Message>> mail = new ArrayList<>();

  /** Why peers have gone, in the order in which we heard. */
  private final Map<Integer, Loss> losses = new LinkedHashMap<>();

  private long round;
  private @Nullable Current current;

  /** {@code names} says how errors refer to each member. */
  public Rounds(int view, int self, List<String> names, Outbox outbox) {
    this.view = view;
    this.self = self;
    this.names = names;
    this.outbox = outbox;
    names.forEach(name -> mail.add(new ArrayDeque<>()));
  }

  /** Starts the next round. */
  public void begin(Call call, Offer offer, Exchange exchange) {
    Current next =
        new Current(
            call, new Agreement(call, names.size()), exchange, new Sender(outbox, view, round));
    current = next;
    Message.Open open = new Message.Open(call.signature(), offer);
    sendToPeers(next.sender, open);
    take(next, self, open);
  }

  /** Takes over a message from a peer. */
  public void deliver(int peer, Parcel parcel) {
    try {
      Message message = Message.read(parcel);
      if (message.body() instanceof Message.Abort abort) {
        losses.putIfAbsent(
            peer,
            new Loss(
                names.get(peer) + " left the group after this: " + abort.reason(),
                abort.mismatch() ? message.round() : -1));
      } else {
        mail.get(peer).add(message);
      }
    } catch (MalformedException e) {
      throw blame(peer, Addresses.reason(e));
    }
  }

  /** Notes that nothing more will come from a peer. */
  public void lost(int peer, String reason) {
    losses.putIfAbsent(peer, new Loss(names.get(peer) + " " + reason, -1));
  }

  /**
   * Does all that can be done without more input.
   *
   * @return the round's outcome, or null if it must wait
   * @throws GradwireException if it cannot finish
   */
  public @Nullable Outcome advance() {
    Current now = requireNonNull(current, "no round has begun");
    for (int peer = 0; peer < mail.size(); peer++) {
      readMail(now, peer);
    }
    boolean progress = true;
    while (progress) {
      progress = !now.agreement.isDisputed() && now.exchange.step(now.sender);
      now.sender.flush();
    }
    losses.forEach(
        (peer, loss) -> {
          if (loss.mismatchRound() == round) {
            throw new MismatchException(heading() + loss.reason());
          }
          if (needs(now, peer)) {
            throw new GroupLostException(heading() + loss.reason());
          }
        });
    if (!now.agreement.isReached()
        || peers().anyMatch(peer -> needs(now, peer))
        || !now.exchange.isSettled()) {
      return null;
    }
    current = null;
    return new Outcome(round++, now.agreement.offers(), now.sender.bytes());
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
        if (early) {
          return;
        }
        take(now, peer, message.body());
        queue.remove();
      }
    } catch (MalformedException e) {
      throw blame(peer, Addresses.reason(e));
    }
  }

  private void take(Current now, int member, Message.Body body) {
    Agreement agreement = now.agreement;
    if (body instanceof Message.Open open) {
      boolean disputedBefore = agreement.isDisputed();
      if (agreement.open(member, open)) {
        now.exchange.opened(member, open.offer());
      } else if (!disputedBefore) {
        sendToPeers(now.sender, agreement.explanation());
      }
      if (agreement.isReached()) {
        now.exchange.agreed(agreement.offers());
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
          heading() + agreement.difference(names.get(self), names.get(member), explain.facts()));
    }
  }

  private boolean needs(Current now, int peer) {
    Agreement agreement = now.agreement;
    return !agreement.hasOpened(peer)
        || agreement.differs(peer)
        || (!agreement.isDisputed() && now.exchange.needs(peer));
  }

  private IntStream peers() {
    return IntStream.range(0, names.size()).filter(member -> member != self);
  }

  private void sendToPeers(Sender sender, Message.Body body) {
    peers().forEach(peer -> sender.control(peer, body));
  }

  /** The start of an error about the current round. */
  public String heading() {
    return (current == null ? "" : current.call.title() + " ") + "round " + round + ": ";
  }

  /** Says whom the current round waits for. */
  public String awaited() {
    Current now = requireNonNull(current, "no round has begun");
    return peers()
        .filter(peer -> needs(now, peer))
        .mapToObj(
            peer ->
                names.get(peer)
                    + (now.agreement.hasOpened(peer)
                        ? " has not finished its transfer"
                        : " has not made this call"))
        .collect(Collectors.joining(", "));
  }

  /** The error for a peer that broke the protocol. */
  public GroupLostException blame(int peer, String phrase) {
    return new GroupLostException(
        heading()
            + names.get(peer)
            + " "
            + phrase
            + "; this is a fault of gradwire or of the network, so please report it");
  }

  /** Tells the peers why this member stops. */
  public void abort(boolean mismatch, String reason) {
    Sender sender = new Sender(outbox, view, round);
    sendToPeers(
        sender,
        new Message.Abort(
            mismatch, reason.substring(0, Math.min(reason.length(), MAX_REASON_CHARS))));
    sender.flush();
  }

  /** Frees every message that it holds. */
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
