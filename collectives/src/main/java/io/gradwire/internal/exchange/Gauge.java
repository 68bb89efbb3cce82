package io.gradwire.internal.exchange;

import java.util.ArrayList;
import java.util.List;

/** Takes one member's {@link Reading} of one round. */
final class Gauge {
  /** So many bytes of a turn had come by then. */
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

  /** Every member has come, so from here on only the links hold the round up. */
  void start(List<Offer> offers) {
    startNs = links.nowNs();
    senders = (int) offers.stream().filter(Offer::contributes).count();
  }

  /** Counts a chunk of an owner's turn: a term if that is this member, and otherwise a result. */
  void arrived(int owner, int bytes) {
    List<Mark> marks = turns.get(division.turns().indexOf(owner));
    long before = marks.isEmpty() ? 0 : marks.get(marks.size() - 1).bytes;
    marks.add(new Mark(before + bytes, links.nowNs()));
  }

  Reading read() {
    // One member's term, or none, does not load the links as a round does.
    if (senders < 2) {
      return Reading.NOTHING;
    }
    List<Integer> rates = new ArrayList<>();
    for (int turn = 0; turn < turns.size(); turn++) {
      // The owner has seen all its connections, and a peer only one of them.
      int connections = division.turns().get(turn) == self ? 1 : division.shares().members() - 1;
      rates.add((int) (connections * rate(turns.get(turn))));
    }
    return new Reading((int) Math.min(Integer.MAX_VALUE, (links.nowNs() - startNs) / 1000), rates);
  }

  /** Bytes a millisecond after the first quarter, in which TCP finds its pace. */
  private static double rate(List<Mark> marks) {
    if (marks.size() < 2) {
      return 0;
    }
    Mark from = marks.get((marks.size() - 1) / 4);
    Mark to = marks.get(marks.size() - 1);
    return to.atNs == from.atNs ? 0 : (to.bytes - from.bytes) * 1e6 / (to.atNs - from.atNs);
  }
}
