package io.gradwire.internal.protocol;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.internal.membership.Applicant;
import io.gradwire.transport.internal.Quantities;
import java.time.Duration;
import java.util.Comparator;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.Set;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** One incarnation's sends and receives. What a peer sent before it left can still be received. */
final class Courier {
  private final boolean elastic;
  private final Sequence sequence;

  /** The lanes that have transfers or arrivals, oldest first. */
  private final Set<Lane> busy = new LinkedHashSet<>();

  Courier(boolean elastic, Sequence sequence) {
    this.sequence = sequence;
    this.elastic = elastic;
  }

  /** A lane has something to do. */
  void note(Lane lane) {
    busy.add(lane);
  }

  void add(Transfer transfer) {
    Circle circle = sequence.standing() == Standing.VETERAN ? sequence.circle() : null;
    Lane lane = circle == null ? null : laneOf(transfer, circle);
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
      lane.add(transfer);
      note(lane);
    }
  }

  /**
   * A rank means the worker that had it in our last round. Its successor is not where this worker
   * is in the program until both have finished a round, and then what the other left is stale.
   */
  private @Nullable Lane laneOf(Transfer transfer, Circle circle) {
    Predicate<Peer> met =
        peer ->
            peer.applicant.rank() == transfer.rank()
                && (sequence.finished() == 0 || peer.firstView <= sequence.lastView());
    Comparator<Peer> byAge = Comparator.comparingInt(peer -> peer.firstView);
    Peer peer =
        Stream.concat(circle.peers.stream(), busy.stream().map(Lane::peer))
            .filter(met)
            .max(byAge)
            .orElse(null);
    busy.removeIf(lane -> met.test(lane.peer()) && lane.peer() != peer && lane.waiting() == null);
    return peer == null ? null : peer.lane;
  }

  /**
   * Does all that can be done without more input.
   *
   * @throws GradwireException if a transfer has failed, and the group with it
   */
  void advance(Applicant self) {
    for (Iterator<Lane> all = busy.iterator(); all.hasNext(); ) {
      Lane lane = all.next();
      lane.advance(self);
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
        throw new GroupLostException(waiting.heading() + loss);
      } else if (lane.isOverdue()) {
        throw new GroupLostException(
            "%sno end after %s: %s has not %s; make a receive for each send, and raise GRADWIRE_CALL_TIMEOUT if it is only slow"
                .formatted(
                    waiting.heading(),
                    Quantities.format(Duration.ofNanos(waiting.timeoutNs())),
                    lane.peer().applicant,
                    waiting.sends() ? "taken it all" : "sent it all"));
      }
    }
  }

  /** Ends every transfer, and drops what has arrived. */
  void fail(Function<Transfer, RuntimeException> cause) {
    busy.forEach(lane -> lane.fail(cause));
    busy.clear();
  }
}
