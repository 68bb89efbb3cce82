package io.gradwire.internal.exchange;

import java.util.ArrayList;
import java.util.List;

/** Times one dense round on this member, and produces its {@link Reading}. */
final class Gauge {
  /** The total bytes of a probe turn that had arrived at a point in time. */
  private record Mark(long bytes, long atNs) {}

  private final Links links;
  private final int self;
  private final Division division;
  private final List<List<Mark>> turns = new ArrayList<>();
  private long startNs;
  private int senders;

  Gauge(Links links, int self, Division division) {
    this.links = links;
    this.self = self;
    this.division = division;
    division.turns().forEach(owner -> turns.add(new ArrayList<>()));
  }

  /** Starts the clock. Every member has opened the round, so any further delay is due to the links. */
  void start(List<Offer> offers) {
    startNs = links.nowNs();
    senders = (int) offers.stream().filter(Offer::contributes).count();
  }

  /** Counts a chunk of an owner's probe turn: an addend if this member is the owner, and otherwise a result. */
  void arrived(int owner, int bytes) {
    List<Mark> marks = turns.get(division.turns().indexOf(owner));
    long before = marks.isEmpty() ? 0 : marks.get(marks.size() - 1).bytes;
    marks.add(new Mark(before + bytes, links.nowNs()));
  }

  Reading read() {
    // Fewer than two contributors do not load the links as a normal round does.
    if (senders < 2) {
      return Reading.NOTHING;
    }
    List<Integer> rates = new ArrayList<>();
    for (int turn = 0; turn < turns.size(); turn++) {
      // The owner measures all its connections together. A peer sees only one of them, and scales
      // up.
      int connections = division.turns().get(turn) == self ? 1 : division.shares().members() - 1;
      rates.add((int) (connections * rate(turns.get(turn))));
    }
    return new Reading((int) Math.min(Integer.MAX_VALUE, (links.nowNs() - startNs) / 1000), rates);
  }

  /** Returns bytes per millisecond, skipping the first quarter, in which TCP is still speeding up. */
  private static double rate(List<Mark> marks) {
    if (marks.size() < 2) {
      return 0;
    }
    Mark from = marks.get((marks.size() - 1) / 4);
    Mark to = marks.get(marks.size() - 1);
    return to.atNs == from.atNs ? 0 : (to.bytes - from.bytes) * 1e6 / (to.atNs - from.atNs);
  }
}
