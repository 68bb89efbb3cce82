package io.gradwire.internal.protocol;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.membership.Applicant;
import io.gradwire.transport.internal.Quantities;
import java.time.Duration;
import java.util.Comparator;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.function.BooleanSupplier;
import java.util.function.Function;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Runs one incarnation's sends and receives, with one {@link Lane} for each peer. What a peer sent before it left can still be received. */
final class Courier {
  private final boolean elastic;
  private final Sequence sequence;
  private final Pairing pairing;

  /** The queues that have transfers or received data, oldest first. */
  private final Set<Lane> busy = new LinkedHashSet<>();

  /** The view of the last round or, before any round, this worker's first view. */
  private int metView = -1;

  Courier(boolean elastic, Sequence sequence, Pairing pairing) {
    this.sequence = sequence;
    this.elastic = elastic;
    this.pairing = pairing;
  }

  void meet(Circle circle) {
    metView = metView < 0 ? circle.view() : metView;
    circle.peers.stream().filter(peer -> peer.firstView == circle.view()).forEach(pairing::brief);
  }

  /** Starts the queues of the workers that joined in this round. */
  void finished(int self, Call door, Result result) {
    int before = metView;
    metView = result.view();
    pairing.finished(door);
    List<Integer> joined = result.joined();
    if (!joined.isEmpty()) {
      boolean entered = joined.contains(self);
      for (int rank : result.ranks()) {
        if (rank != self && (entered || joined.contains(rank))) {
          String event =
              String.format(
                  Locale.ROOT,
                  "%s joined at %s round %d",
                  entered ? "this worker" : "it",
                  door.title(),
                  result.number());
          begin(rank, entered ? -1 : before, new Lane.Entry(door.signature(), event));
        }
      }
    }
    pairing.tell(sequence.circle());
  }

  /** Drops what a rank's holders up to {@code oldView} left behind, and starts the queue of its new holder. */
  private void begin(int rank, int oldView, Lane.Entry entry) {
    for (Lane lane : List.copyOf(busy)) {
      if (lane.peer().applicant.rank() == rank && lane.peer().firstView <= oldView) {
        lane.fail(
            transfer ->
                new IllegalStateException(
                    transfer.heading() + "another worker has taken that rank"));
        busy.remove(lane);
      }
    }
    Lane lane = laneOf(rank);
    if (lane != null) {
      lane.beginAt(entry);
    }
  }

  /** See {@link Lane#hasYielded}. */
  boolean hasYielded() {
    return !busy.isEmpty() && busy.stream().anyMatch(Lane::hasYielded);
  }

  void note(Lane lane) {
    busy.add(lane);
  }

  /** See {@link Participant#start}. */
  void add(int self, Transfer transfer, BooleanSupplier overtakes) {
    Place place = pairing.place(self, transfer, overtakes, sequence);
    Circle circle = sequence.standing() == Standing.VETERAN ? sequence.circle() : null;
    Lane lane = circle == null ? null : laneOf(transfer.rank());
    if (lane == null) {
      transfer.end(
          new IllegalStateException(
              transfer.heading()
                  + (circle == null
                      ? "this worker has yet to join or rejoin the group; make a collective call"
                          + " first"
                      : "the group has gone on without it; see view() after the next collective"
                          + " call")));
    } else {

      lane.add(transfer, place);
      note(lane);
    }
  }

  /** A rank refers to the worker that held it in our last round. A replacement is not at the same point of the program until both have finished a round, and from then on what the previous holder sent is stale. */
  private @Nullable Lane laneOf(int rank) {
    Circle circle = sequence.circle();
    return Stream.concat(
            circle == null ? Stream.empty() : circle.peers.stream(), busy.stream().map(Lane::peer))
        .filter(peer -> hasMet(peer, rank))
        .max(Comparator.comparingInt(peer -> peer.firstView))
        .map(peer -> peer.lane)
        .orElse(null);
  }

  private boolean hasMet(Peer peer, int rank) {
    return peer.applicant.rank() == rank && peer.firstView <= metView;
  }

  /**
   * Makes all progress that needs no more input.
   * @throws GradwireException if a transfer has failed in a way that fails the group
   */
  void advance(Applicant self) {
    for (Iterator<Lane> all = busy.iterator(); all.hasNext(); ) {
      Lane lane = all.next();
      pairing.inspect(self.rank(), lane);
      lane.advance(self, pairing);
      pairing.inspect(self.rank(), lane);
      Transfer waiting = lane.waiting();
      String loss = lane.peer().loss();
      if (waiting == null) {
        if (!lane.hasArrivals()) {
          all.remove();
        }
      } else if (loss != null && elastic) {
        lane.fail(
            transfer ->
                new IllegalStateException(
                    transfer.heading() + loss + ", and the group goes on without it"));
      } else if (loss != null) {
        throw new GroupLostException(waiting.heading() + Lookout.lossOf(lane.peer()));
      } else if (lane.isOverdue()) {
        throw new GroupLostException(
            String.format(
                Locale.ROOT,
                "%snot finished after %s: %s has not %s; make a receive for each send, and raise"
                    + " GRADWIRE_CALL_TIMEOUT if it is only slow",
                waiting.heading(),
                Quantities.format(Duration.ofNanos(waiting.timeoutNs())),
                lane.peer().applicant,
                waiting.sends() ? "taken it all" : "sent it all"));
      }
    }
    pairing.tell(sequence.circle());
  }

  /** Fails every transfer, and drops the received data. */
  void fail(Function<Transfer, RuntimeException> cause) {
    busy.forEach(lane -> lane.fail(cause));
    busy.clear();
  }
}
