package io.gradwire.server.internal.serve;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.internal.codec.CorruptTermException;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.server.internal.state.Ledger;
import io.gradwire.server.internal.state.Roll;
import io.gradwire.server.internal.state.Row;
import io.gradwire.server.internal.state.Values;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.server.internal.wire.Request;
import io.gradwire.server.internal.wire.Verdict;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.stream.Collectors;

/** Decides when a {@link Shard} applies and answers its pushes and pulls. {@link Lockstep} implements synchronous rounds, and {@link Freewheel} implements {@code ssp} and {@code async}. */
abstract class Pace {
  private static final int RANKS_SHOWN = 8;

  /** The order in which pushes are summed. */
  static final Comparator<Visit> BY_RANK =
      Comparator.comparingInt(Visit::rank).thenComparingLong(visit -> visit.id);

  final Shard shard;
  final Ledger ledger;
  final Roll roll;

  Pace(Shard shard, Ledger ledger) {
    this.shard = shard;
    this.ledger = ledger;
    roll = ledger.roll();
  }

  /** Returns the clock for a client that becomes a member now. */
  abstract long entryClock(long earliest);

  /** Applies and answers every pending push and pull that can proceed. */
  abstract void advance();

  /** The members that the others are waiting for. */
  abstract List<Row> awaited();

  static Request.Push pushOf(Visit visit) {
    return (Request.Push) requireNonNull(visit.waiting());
  }

  Row rowOf(Visit visit) {
    return roll.rowOf(visit.id, visit.rank());
  }

  /** Marks the client's push as applied in its row, which is journalled with the shard's next record. */
  void settle(Visit visit, long version, long verdict, long staleness) {
    Row row = rowOf(visit);
    row.serial = pushOf(visit).serial();
    row.version = version;
    row.verdict = verdict;
    row.staleness = staleness;
    row.newcomer = false;
    roll.changed(row);
  }

  /** Answers a push that has been applied, either just now or before a crash or a broken connection. */
  void acknowledge(Visit visit, Row row, Reply.Errand errand) {
    Values values = ledger.values();
    Delivery reply =
        Delivery.of(
            new Reply.Answer(
                Reply.Status.OK,
                values.version(),
                values.updates(),
                true,
                row.staleness,
                row.lead,
                errand),
            ledger,
            pushOf(visit).want());
    byte[] verdict = ledger.verdict(row.verdict);
    visit.answer(
        verdict == null ? reply : reply.enclosing(Reply.Kind.VERDICT, row.version, verdict));
  }

  void answerPull(Visit visit, Request.Pull pull, long clock) {
    visit.answer(Delivery.of(shard.answer(Reply.Status.OK, true, clock), ledger, pull.want()));
  }

  /** Returns whether the pushes of a round or barrier all have the same signature, and their notes fit in a summary. A newcomer that differs from the established members is dropped, since it may only have joined at the wrong moment. After any other mismatch, all pushers are refused. */
  boolean agree(List<Visit> pushers) {
    Visit witness =
        pushers.stream().filter(visit -> !rowOf(visit).newcomer).findFirst().orElse(pushers.get(0));
    String claim = pushOf(witness).claim().text();
    List<Visit> others =
        pushers.stream().filter(visit -> !pushOf(visit).claim().text().equals(claim)).toList();
    for (Visit other : others) {
      String phrase =
          String.format(
              Locale.ROOT,
              "finds that rank %d has %s, but rank %d has %s",
              witness.rank(),
              claim,
              other.rank(),
              pushOf(other).claim().text());
      if (!rowOf(other).newcomer || rowOf(witness).newcomer) {
        pushers.forEach(visit -> visit.refuse(Reply.Status.MISMATCH, phrase));
        return false;
      }
      roll.stand(rowOf(other), Row.Standing.OUT);
      other.answer(Delivery.of(Reply.Answer.of(Reply.Status.DROPPED), phrase));
    }
    if (others.isEmpty()
        && pushers.stream()
                .mapToLong(visit -> Verdict.SEAT_BYTES + pushOf(visit).claim().note().length)
                .sum()
            >= Verdict.MAX_BYTES - Long.BYTES * 2) {
      pushers.forEach(
          visit ->
              visit.refuse(
                  Reply.Status.FULL,
                  "takes "
                      + Verdict.MAX_BYTES
                      + " bytes of notes in one round; use fewer workers"));
      return false;
    }
    return others.isEmpty();
  }

  /** Builds a round's summary. {@code usable} says whether the contributions could be applied. */
  Verdict verdictOn(List<Visit> pushers, boolean usable) {
    boolean contributed =
        usable && pushers.stream().anyMatch(visit -> pushOf(visit).offer().contributes());
    List<Verdict.Seat> seats = new ArrayList<>();
    double total = 0;
    for (Visit visit : pushers) {
      Request.Push push = pushOf(visit);
      Row row = rowOf(visit);
      Offer.Status status =
          push.offer().contributes() && !usable ? Offer.Status.NOT_FINITE : push.offer().status();
      total += usable ? push.offer().weight() : 0;
      byte[] note = push.claim().note();
      boolean repeats = contributed && !seats.isEmpty() && Arrays.equals(note, seats.get(0).note());
      seats.add(
          new Verdict.Seat(
              row.rank, status, row.newcomer && !row.founder, repeats ? new byte[0] : note));
    }
    return new Verdict(seats, total);
  }

  static void refuseCorrupt(Visit visit, CorruptTermException e) {
    visit.refuse(Reply.Status.BROKE, "cannot decode this client's push: " + e.getMessage());
  }

  static String ranks(Collection<Row> rows) {
    String some =
        rows.stream()
            .map(row -> row.rank)
            .sorted()
            .limit(RANKS_SHOWN)
            .map(String::valueOf)
            .collect(Collectors.joining(", "));
    return (rows.size() == 1 ? "rank " : "ranks ")
        + some
        + (rows.size() > RANKS_SHOWN ? " and " + (rows.size() - RANKS_SHOWN) + " more" : "");
  }
}
