package io.gradwire.internal.protocol;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Operation;
import io.gradwire.internal.protocol.Straddles.Fact;
import io.gradwire.internal.protocol.Straddles.Way;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;

/**
 * Decides whether a lane's sends and receives still belong together. It lasts through all of a
 * worker's incarnations.
 *
 * <p>The n-th receive of a lane gets its n-th send. Between founders that is what the program
 * means. A lane with a joiner begins at the call where that entered, so a pair that straddles this
 * call has lost a half, and all later ones are shifted. In a loop the shifted pairs look just like
 * pairs that straddle nothing, so only the past can tell: see {@link Straddles}. Such a lane is
 * closed, one way and for good, if the past speaks against its entry or if one of its own pairs is
 * seen to straddle a call.
 */
final class Pairing {
  private static final int MAX_DOORS = 1024;

  /** The last two rounds that this worker began with some call, or -1. */
  private record Span(long previous, long latest) {
    boolean meets(long from, long to) {
      return (from <= previous && previous < to) || (from <= latest && latest < to);
    }
  }

  private final boolean elastic;
  private final Straddles straddles = new Straddles();
  private final List<Fact> news = new ArrayList<>();

  /** By door, the latest last. */
  private final Map<Long, Span> calls = new LinkedHashMap<>();

  /**
   * The ways with a transfer that went ahead of asynchronous calls, and whether those still run.
   */
  private final Map<Way, BooleanSupplier> overtakers = new LinkedHashMap<>();

  /** How many rounds this worker has finished or is in. */
  private long begun;

  Pairing(boolean elastic) {
    this.elastic = elastic;
  }

  private static Way way(int self, int other, boolean sends) {
    return sends ? new Way(self, other) : new Way(other, self);
  }

  private void learn(Fact fact) {
    if (elastic && straddles.add(fact)) {
      news.add(fact);
    }
  }

  void hear(Signal.Hearsay hearsay) {
    hearsay.facts().forEach(straddles::add);
  }

  /** Tells a new member everything, which it has before it can finish a round. */
  void brief(Peer peer) {
    List<Fact> all = straddles.all();
    if (!all.isEmpty()) {
      peer.send(new Signal.Hearsay(all));
    }
  }

  /** Tells the members what this worker has found out since the last time. */
  void tell(@Nullable Circle circle) {
    if (circle != null && !news.isEmpty()) {
      Signal hearsay = new Signal.Hearsay(List.copyOf(news));
      news.clear();
      circle.peers.forEach(peer -> peer.send(hearsay));
    }
  }

  void began(Call door, long round) {
    begun = round + 1;
    if (elastic) {
      Span before = calls.remove(door.signature());
      calls.put(door.signature(), new Span(before == null ? -1 : before.latest, round));
      if (calls.size() > MAX_DOORS) {
        calls.remove(calls.keySet().iterator().next());
      }
    }
  }

  /**
   * Places a new transfer. One that begins while a call is unfinished may fall on either side of
   * it, and so counts as straddling it, also if it fails.
   */
  Place place(int self, Transfer transfer, BooleanSupplier overtakes, Sequence sequence) {
    Way way = way(self, transfer.rank(), transfer.sends());
    Operation running = sequence.operation();
    if (running != null) {
      learn(way.straddles(running.door().signature()));
    }
    boolean ahead = overtakes.getAsBoolean();
    if (ahead) {
      overtakers.put(way, overtakes);
    }
    return new Place(sequence.finished(), running == null && !ahead);
  }

  /** A round has been finished, and its call has yet to return. */
  void finished(Call door) {
    if (!overtakers.isEmpty()) {
      overtakers.values().removeIf(overtakes -> !overtakes.getAsBoolean());
      overtakers.keySet().forEach(way -> learn(way.straddles(door.signature())));
    }
  }

  /** Notes where a send stands to the receive that is next, and returns whether the two pair. */
  boolean admits(int self, Lane lane, Place sent, Place asked) {
    Way way = way(self, lane.peer().applicant.rank(), false);
    Lane.Entry entry = lane.entry();
    long first = Math.min(sent.rounds(), asked.rounds());
    if (sent.rounds() != asked.rounds()) {
      // Invariant: every call between a send and its receive is remembered.
      doorsOf(first, Long.MAX_VALUE).forEach(door -> learn(way.straddles(door)));
      if (entry != null && sent.exact() && asked.exact()) {
        learn(way.straddles(entry.door()));
      }
    }
    if (entry != null && straddles.suspects(way, entry.door())) {
      return false;
    }
    List<Fact> cleared = new ArrayList<>(0);
    for (long door : doorsOf(lane.pairedUntil(), first)) {
      if (straddles.add(way.clears(door))) {
        cleared.add(way.clears(door));
      }
    }
    if (!cleared.isEmpty()) {
      // If both ends are lost, the others are at worst too careful without this.
      lane.peer().send(new Signal.Hearsay(cleared));
    }
    return true;
  }

  /** The doors of the rounds from one up to another, as far as they are remembered. */
  private List<Long> doorsOf(long from, long to) {
    return from >= to
        ? List.of()
        : calls.keySet().stream()
            .filter(door -> requireNonNull(calls.get(door)).meets(from, to))
            .toList();
  }

  /** Fails a joiner's lane in each direction in which it may be out of step. */
  void inspect(int self, Lane lane) {
    Lane.Entry entry = lane.entry();
    if (entry != null) {
      inspect(self, lane, entry, true);
      inspect(self, lane, entry, false);
    }
  }

  private void inspect(int self, Lane lane, Lane.Entry entry, boolean sends) {
    Way way = way(self, lane.peer().applicant.rank(), sends);
    // A half that this worker has left behind in going on to a call would wait for the timeout.
    boolean forsaken = lane.unanswered(sends) < begun;
    if (forsaken || (lane.isInUse(sends) && straddles.suspects(way, entry.door()))) {
      Fact fact = way.straddles(entry.door());
      learn(fact);
      if (lane.shut(sends, transfer -> outOfStep(transfer, entry))) {
        lane.peer().send(new Signal.Hearsay(List.of(fact)));
      }
    }
  }

  private static RuntimeException outOfStep(Transfer transfer, Lane.Entry entry) {
    return new IllegalStateException(
        String.format(
            Locale.ROOT,
            "%s%s, and this job has collective calls between sends and their receives, so a receive"
                + " could get another step's tensor; make each send and its receive between the"
                + " same two collective calls, while no call is unfinished",
            transfer.heading(),
            entry.event()));
  }
}
