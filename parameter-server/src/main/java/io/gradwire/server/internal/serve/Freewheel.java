package io.gradwire.server.internal.serve;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.internal.codec.CorruptTermException;
import io.gradwire.server.internal.state.Ledger;
import io.gradwire.server.internal.state.Row;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.server.internal.wire.Request;
import io.gradwire.server.internal.wire.Verdict;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The policy for {@code ssp} and {@code async}, under which workers run at their own speeds. Each push is a separate update, scaled by 1/(1 + s), where s counts the other workers' updates that the pusher had not seen.
 * <p>Only a tensor's first server tracks members. It delays the answer to a worker whose next push would be too far ahead. A client waits for all of its servers, so this bounds the lead on every server. The slowest worker's last push counts only once that worker has confirmed that the other servers have applied it.
 */
final class Freewheel extends Pace {
  private final int maxLead;
  private final boolean leads;
  private final boolean needsConfirms;

  /** The lowest clock among the members that are not waiting at a barrier. */
  private long slowest;

  private int laggards;

  /** How many of the slowest members have not yet confirmed their last push. */
  private int unconfirmed;

  Freewheel(Shard shard, Ledger ledger) {
    super(shard, ledger);
    maxLead = ledger.title().declaration().consistency().lead();
    leads = ledger.title().index() == 0;
    needsConfirms =
        ledger.title().count() > 1 && ledger.title().declaration().consistency().isBounded();
  }

  private @Nullable Visit meeting(Row row) {
    Visit visit = shard.visitOf(row);
    return visit != null
            && visit.waiting() instanceof Request.Push push
            && push.claim().meets()
            && push.serial() > row.serial
        ? visit
        : null;
  }

  private boolean meetsAmongFounders(Row row) {
    Visit visit = meeting(row);
    return visit != null && pushOf(visit).claim().amongFounders();
  }

  private void survey() {
    slowest = Long.MAX_VALUE;
    laggards = 0;
    for (Row row : roll.members()) {
      if (row.clock <= slowest && meeting(row) == null) {
        laggards = row.clock == slowest ? laggards + 1 : 1;
        unconfirmed = (row.clock == slowest ? unconfirmed : 0) + (isUnconfirmed(row) ? 1 : 0);
        slowest = row.clock;
      }
    }
  }

  private boolean isUnconfirmed(Row row) {
    if (!needsConfirms) {
      return false;
    }
    Visit visit = shard.visitOf(row);
    return row.serial > (visit == null ? 0 : visit.confirmed);
  }

  private boolean isTooFar(Row row) {
    // A worker's own unconfirmed push does not count, since its client waits for all servers
    // anyway.
    int own = row.clock == slowest && isUnconfirmed(row) ? 1 : 0;
    int inFlight = unconfirmed > own ? 1 : 0;
    // Invariant: no worker leads by more than the bound.
    return row.isMember() && laggards > 0 && row.clock - slowest >= maxLead - inFlight;
  }

  @Override
  long entryClock(long earliest) {
    survey();
    return laggards == 0 ? 0 : slowest;
  }

  @Override
  void advance() {
    boolean moved = true;
    while (moved) {
      shard.waiting().forEach(this::admit);
      survey();
      moved = false;
      for (Visit visit : shard.waiting()) {
        moved |= examine(visit);
      }
      moved |= meet();
    }
  }

  /** Makes a client that is not a member, such as a dropped one, a member when it pushes. */
  private void admit(Visit visit) {
    if (leads
        && visit.waiting() instanceof Request.Push push
        && push.serial() > rowOf(visit).serial
        && !rowOf(visit).isMember()) {
      shard.enter(visit, true, 0);
    }
  }

  /** Handles a client's pending request. Returns whether a push was applied, which may unblock other clients. */
  private boolean examine(Visit visit) {
    if (visit.waiting() instanceof Request.Pull pull) {
      answerPull(visit, pull, -1);
    }
    if (!(visit.waiting() instanceof Request.Push push)) {
      return false;
    }
    Row row = rowOf(visit);
    boolean applies = push.serial() > row.serial && !push.claim().meets() && !isTooFar(row);
    if (applies) {
      apply(visit, row, push);
    }
    if (!visit.isOver() && push.serial() <= row.serial && !isTooFar(row)) {
      acknowledge(visit, row, leads ? shard.errand() : Reply.Errand.NONE);
    }
    return applies;
  }

  private void apply(Visit visit, Row row, Request.Push push) {
    boolean usable;
    try {
      usable =
          push.offer().contributes()
              && ledger.combine(List.of(push.offer()), List.of(visit.body()));
    } catch (CorruptTermException e) {
      refuseCorrupt(visit, e);
      return;
    }
    shard.keepNote(push.claim().note());
    long version = ledger.values().version();
    long staleness = Math.max(0, version - push.clock());
    settle(visit, usable ? version + 1 : version, 0, usable ? staleness : -1);
    if (row.clock++ == slowest && --laggards == 0) {
      survey();
    }
    row.lead = leads ? (int) Math.min(Integer.MAX_VALUE, row.clock - slowest) : 0;
    if (usable) {
      ledger.update(push.rate(), 1f / (1 + staleness), null);
    }
    visit.takeBody().close();
  }

  /** Completes a barrier if all expected members have reached it. Returns whether anything changed. */
  private boolean meet() {
    boolean amongFounders = roll.members().stream().anyMatch(this::meetsAmongFounders);
    List<Row> invited =
        roll.members().stream()
            .filter(row -> !amongFounders || row.founder || meetsAmongFounders(row))
            .toList();
    if (invited.isEmpty() || invited.stream().anyMatch(row -> meeting(row) == null)) {
      return false;
    }
    List<Visit> pushers =
        invited.stream().map(row -> requireNonNull(meeting(row))).sorted(BY_RANK).toList();
    if (agree(pushers)) {
      Verdict verdict = verdictOn(pushers, true);
      for (Visit visit : pushers) {
        rowOf(visit).clock = 0;
        settle(visit, ledger.values().version(), ledger.nextVerdict(), -1);
      }
      ledger.meet(verdict);
    }
    return true;
  }

  @Override
  List<Row> awaited() {
    survey();
    List<Row> working = roll.members().stream().filter(row -> meeting(row) == null).toList();
    return working.size() < roll.members().size()
        ? working
        : working.stream().filter(row -> row.clock == slowest).toList();
  }
}
