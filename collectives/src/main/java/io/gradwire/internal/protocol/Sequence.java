package io.gradwire.internal.protocol;

import static java.util.Objects.requireNonNull;

import io.gradwire.GroupLostException;
import io.gradwire.internal.exchange.Message;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.exchange.Operation;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.exchange.Rounds;
import io.gradwire.internal.exchange.Shelf;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Runs a member's rounds in one sequence across view changes.
 * <p>In a new view each member stops, reports how many rounds it has finished, and waits for all reports. The counts differ by at most one, since a round needs a message from every member. Members that are behind get the last result from the first member that has it, and the round that nobody finished is redone. So a round takes effect on every survivor or on none, at no extra cost while nothing fails.
 */
final class Sequence {
  /** Decides whether a member that is ready to open its round may do so now. */
  interface Gate {
    boolean lets(Operation operation, Circle circle);
  }

  /** For this many rounds, a joiner whose call differs from the group's is the only one to fail. */
  private static final int PROBATION_ROUNDS = 128;

  private final Shelf shelf;
  private int probation;
  private Standing standing = Standing.VETERAN;
  private long finished;
  private int lastView;
  private @Nullable Result kept;
  private @Nullable Circle circle;

  /** The highest round count in this view's reports, or -1 until all have arrived. */
  private long agreed = -1;

  private @Nullable Result forwarded;
  private final List<Letter> forwardedLetters = new ArrayList<>();
  private boolean unfit;

  /** Null until the recovery in this view has finished. */
  private @Nullable Rounds rounds;

  private @Nullable Operation operation;
  private long bytesSent;

  Sequence(boolean elastic) {
    shelf = new Shelf(elastic);
  }

  long finished() {
    return finished;
  }

  int lastView() {
    return lastView;
  }

  Standing standing() {
    return standing;
  }

  @Nullable Circle circle() {
    return circle;
  }

  @Nullable Operation operation() {
    return operation;
  }

  /** Returns the bytes that the latest operation has sent, in all its attempts. */
  long bytesSent() {
    return bytesSent;
  }

  boolean isOnProbation() {
    return probation > 0;
  }

  boolean isRecovered() {
    return rounds != null;
  }

  /** Whether this is a joiner whose state has turned out to differ from the group's. */
  boolean isUnfit() {
    return unfit;
  }

  /** Adopts the donor's position, before this worker's first view. */
  void startAt(long count, int view) {
    standing = Standing.STRANGER;
    probation = PROBATION_ROUNDS;
    finished = count;
    lastView = view;
  }

  void install(Circle next) {
    freeze();
    circle = next;
    for (Peer peer : next.peers) {
      peer.post.cancel();
      while (!peer.early.isEmpty() && peer.early.element().view() < next.view()) {
        peer.early.remove().discard();
      }
      peer.send(new Signal.Report(next.view(), finished, lastView, standing));
    }
  }

  /** Ensures that no more rounds finish in the current view. */
  void freeze() {
    if (rounds != null) {
      bytesSent += rounds.isOpen() ? rounds.bytesSent() : 0;
      rounds.discard();
    }
    rounds = null;
    circle = null;
    agreed = -1;
    forwarded = null;
  }

  void deliver(Peer from, Message message) {
    if (circle == null
        || message.view() > circle.view()
        || (message.view() == circle.view() && rounds == null)) {
      message.waitIn(from.early);
    } else if (rounds != null && message.view() == circle.view() && from.index >= 0) {
      rounds.deliver(from.index, message);
    } else {
      message.discard();
    }
  }

  /** Accepts a result that a member has forwarded in this view. One from an older view is ignored, since it would finish a round after we have reported our count. */
  void offer(Letter letter) {
    Fields heading = letter.heading();
    int view = heading.i32();
    if (circle != null && view == circle.view()) {
      forwarded = Result.read(heading, letter.enclosures());
      forwardedLetters.add(letter.retain());
    }
  }

  void begin(Operation next) {
    operation = next;
    bytesSent = 0;
  }

  /** Makes all possible progress. Returns the operation's result if it has finished. */
  @Nullable Result advance(Gate gate) {
    Circle now = circle;
    if (now == null) {
      return null;
    }
    if (rounds == null) {
      Result adopted = recover(now);
      if (adopted != null) {
        return finish(adopted);
      }
    }
    Rounds current = rounds;
    Operation pending = operation;
    if (current == null || pending == null) {
      return null;
    }
    if (!current.isOpen()) {
      if (!gate.lets(pending, now)) {
        return null;
      }
      Offer offer = standing == Standing.VETERAN ? pending.offer() : pending.offer().joining();
      current.begin(
          pending.call(), probation, offer, pending.plan().exchange(now.seating, finished, shelf));
    }
    Result result = current.advance();
    if (result == null) {
      return null;
    }
    bytesSent += current.bytesSent();
    return finish(result);
  }

  private Result finish(Result result) {
    if (!forwardedLetters.isEmpty() && rounds != null) {
      // This member computed the result itself, so the earlier forwarded one is no longer needed.
      forwardedLetters.forEach(Letter::release);
      forwardedLetters.clear();
    }
    kept = shelf.keeps() ? result : null;
    shelf.advance();
    finished++;
    probation = Math.max(0, probation - 1);
    lastView = result.view();
    standing = Standing.VETERAN;
    operation = null;
    return result;
  }

  /** Advances the recovery after a view change. Returns a forwarded result if adopting it is the next step. */
  private @Nullable Result recover(Circle now) {
    if (unfit || (agreed < 0 && !agree(now))) {
      return null;
    }
    if (finished < agreed) {
      Result result = forwarded;
      if (result != null && (operation == null || result.number() != finished)) {
        throw Rounds.blame(
            "a member", new MalformedException("passed on the result of round " + result.number()));
      }
      return result;
    }
    // Forwarded results go first. Otherwise the next round's data could fill the window ahead of
    // them.
    for (Peer peer : now.peers) {
      peer.post.advance();
    }
    if (now.peers.stream().allMatch(peer -> peer.post.isIdle())) {
      rounds = now.roundsFrom(finished);
      for (Peer peer : now.peers) {
        while (!peer.early.isEmpty() && peer.early.element().view() == now.view()) {
          rounds.deliver(peer.index, peer.early.remove());
        }
      }
    }
    return null;
  }

  /** Determines the agreed round count once all reports have arrived. All members have the same reports, and so decide alike. */
  private boolean agree(Circle now) {
    List<Signal.Report> reports = new ArrayList<>();
    for (Peer peer : now.peers) {
      if (!hasReported(peer)) {
        return false;
      }
      reports.add(requireNonNull(peer.report));
    }
    Signal.Report own = new Signal.Report(now.view(), finished, lastView, standing);
    reports.add(now.self, own);
    Signal.Report best = null;
    for (Signal.Report report : reports) {
      if (report.standing() == Standing.VETERAN
          && (best == null || report.finished() > best.finished())) {
        best = report;
      }
    }
    if (best == null) {
      throw new GroupLostException(
          "cannot join: every member that had finished a round is gone; if the job had not ended,"
              + " start all ranks again from a checkpoint");
    }
    if (standing != Standing.VETERAN) {
      boolean level = finished == best.finished() && lastView == best.lastView();
      // Invariant: a joiner's round count is checked against the members'.
      unfit = !level && !isBehind(own, best);
      if (unfit) {
        return false;
      }
      standing = Standing.NOVICE;
    }
    // Invariant: a round that one member has finished is never redone.
    agreed = best.finished();
    if (reports.indexOf(best) == now.self) {
      passOn(now, best);
    }
    return true;
  }

  /** Whether a member opened the last finished round, but lacks its result. */
  private static boolean isBehind(Signal.Report report, Signal.Report best) {
    return report.standing() != Standing.STRANGER && report.finished() == best.finished() - 1;
  }

  private void passOn(Circle now, Signal.Report own) {
    for (Peer peer : now.peers) {
      if (isBehind(requireNonNull(peer.report), own)) {
        Result result = requireNonNull(kept);
        peer.post.send(
            Letter.of(
                Letter.Kind.RESULT,
                out -> result.write(out.writeIntLE(now.view())),
                result.parts()));
      }
    }
  }

  boolean hasReported(Peer peer) {
    return circle != null && peer.report != null && peer.report.view() == circle.view();
  }

  /** Whether this member is waiting for the peer. */
  boolean needs(Peer peer) {
    return rounds == null ? !hasReported(peer) : rounds.isOpen() && rounds.needs(peer.index);
  }

  /** Returns the ranks that delay the round. While some have not made the call, only those are listed, since the others may be waiting for them too. */
  List<Integer> laggards() {
    if (circle == null) {
      return List.of();
    }
    Rounds open = rounds;
    List<Peer> needed = circle.peers.stream().filter(this::needs).toList();
    List<Peer> absent =
        needed.stream().filter(peer -> open != null && !open.hasOpened(peer.index)).toList();
    return (absent.isEmpty() ? needed : absent)
        .stream().map(peer -> peer.applicant.rank()).toList();
  }

  /** Describes which round a member has reached, as a phrase that follows its name. */
  String progressOf(Peer peer) {
    if (rounds != null && rounds.isOpen()) {
      return rounds.progressOf(peer.index);
    }
    return hasReported(peer) && peer.report != null
        ? "had finished " + peer.report.finished() + " rounds when the view changed"
        : "has not answered in the new view";
  }
}
