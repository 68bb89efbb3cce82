package io.gradwire.server.internal.serve;

import io.gradwire.compress.internal.codec.CorruptTermException;
import io.gradwire.server.internal.state.Ledger;
import io.gradwire.server.internal.state.Row;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.server.internal.wire.Request;
import io.gradwire.server.internal.wire.Verdict;
import java.util.List;
import java.util.Locale;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * The policy for {@code sync}, under which every member takes part in every round. Round r produces version r + 1, and completes once each member has pushed in it or has a later clock.
 * <p>Each server tracks its own members. A client that registers takes the highest of its servers' open rounds as its clock. The other servers catch up without it, so servers cannot deadlock by waiting for the same client in different rounds.
 */
final class Lockstep extends Pace {
  /** A tensor's servers are at most one round apart, unless one was restored from an older state. */
  private static final int MAX_SKEW = 4;

  Lockstep(Shard shard, Ledger ledger) {
    super(shard, ledger);
  }

  private long round() {
    return ledger.values().version();
  }

  @Override
  long entryClock(long earliest) {
    return Math.max(round(), Math.min(earliest, round() + MAX_SKEW));
  }

  @Override
  void advance() {
    do {
      shard.waiting().forEach(this::examine);
    } while (close());
  }

  private void examine(Visit visit) {
    Row row = roll.find(visit.id);
    boolean member = row != null && row.isMember();
    if (visit.waiting() instanceof Request.Pull pull) {
      if (row == null || !member) {
        answerPull(visit, pull, -1);
      } else if (skipTo(visit, row, pull.clock()) && round() >= pull.clock()) {
        answerPull(visit, pull, Math.max(row.clock, round()));
      }
    } else if (visit.waiting() instanceof Request.Push push) {
      // Invariant: a repeated push is not applied again.
      if (row != null && push.serial() <= row.serial) {
        acknowledge(visit, row, Reply.Errand.NONE);
      } else if (row == null || !member || push.clock() < Math.max(row.clock, round())) {
        visit.answer(Reply.Answer.of(Reply.Status.DROPPED));
      } else {
        skipTo(visit, row, push.clock());
      }
    }
  }

  /** Advances a member's clock, or refuses the client and returns false if it is too far ahead. This is not journalled, since the client repeats its request after a crash. */
  private boolean skipTo(Visit visit, Row row, long clock) {
    if (clock > round() + MAX_SKEW) {
      visit.refuse(
          Reply.Status.LOST,
          String.format(
              Locale.ROOT,
              "is at round %d, and the tensor's other servers at %d; restore all of their state folders from copies taken at the same time",
              round(),
              clock));
      return false;
    }
    row.clock = Math.max(row.clock, clock);
    return true;
  }

  private @Nullable Visit pusher(Row row) {
    Visit visit = shard.visitOf(row);
    return visit != null && visit.waiting() instanceof Request.Push push && push.clock() == round()
        ? visit
        : null;
  }

  private boolean isAwaited(Row row) {
    return row.clock <= round() && pusher(row) == null;
  }

  @Override
  List<Row> awaited() {
    return roll.members().stream().filter(this::isAwaited).toList();
  }

  /** Completes the open round if it waits for no member. Returns whether anything changed. */
  private boolean close() {
    if (roll.members().isEmpty() || roll.members().stream().anyMatch(this::isAwaited)) {
      return false;
    }
    List<Visit> pushers =
        roll.members().stream().map(this::pusher).filter(Objects::nonNull).sorted(BY_RANK).toList();
    if (!pushers.isEmpty() && !agree(pushers)) {
      return true;
    }
    List<Visit> contributors =
        pushers.stream().filter(visit -> pushOf(visit).offer().contributes()).toList();
    boolean usable;
    try {
      usable =
          !contributors.isEmpty()
              && ledger.combine(
                  pushers.stream().map(visit -> pushOf(visit).offer()).toList(),
                  contributors.stream().map(Visit::body).toList());
    } catch (CorruptTermException e) {
      refuseCorrupt(contributors.get(e.term()), e);
      return true;
    }
    Verdict verdict = verdictOn(pushers, usable);
    pushers.forEach(visit -> settle(visit, round() + 1, ledger.nextVerdict(), 0));
    if (usable) {
      ledger.update(pushOf(contributors.get(0)).rate(), 1, verdict);
    } else {
      ledger.pass(verdict);
    }
    Reply.Errand errand = shard.errand();
    for (Visit visit : pushers) {
      acknowledge(visit, rowOf(visit), errand);
      errand = Reply.Errand.NONE;
    }
    return true;
  }
}
