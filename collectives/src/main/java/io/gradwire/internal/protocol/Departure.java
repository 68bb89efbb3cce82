package io.gradwire.internal.protocol;

import io.gradwire.GroupLostException;
import io.gradwire.compress.Frame;
import io.gradwire.internal.membership.Charter;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.SpooledFrame;
import java.io.UncheckedIOException;
import java.util.Comparator;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** Takes a member out of the group. It waits until its last round is final, gives up its rank so that the others continue at once, and only then sends its residuals to one successor. It tries another successor only for residuals that the first has declined, since one that is merely silent may have taken them. */
public final class Departure implements Task<Departure.Outcome> {
  /** How leaving ended. */
  public enum Outcome {
    /** The last round is final, or there was none, and there was nothing to hand over. */
    LEFT,
    HANDED_OVER,
    /** The last round is final, but no successor is known to have the residuals. */
    NO_HEIR,
    /** The group had continued without this worker, and may have replaced its last round. */
    EVICTED
  }

  private final Incarnation life;
  private final Charter charter;
  private final Estate estate;
  private final boolean bequeaths;
  private final boolean evicted;
  private final boolean finishesJob;
  private @Nullable Map<String, Frame> bequest;
  private List<Frame> frames = List.of();
  private @Nullable Peer heir;

  Departure(Incarnation life, Charter charter, Estate estate, boolean bequeaths, boolean evicted) {
    this.life = life;
    this.charter = charter;
    this.estate = estate;
    this.bequeaths = bequeaths && charter.isElastic();
    this.evicted = evicted;
    finishesJob = !bequeaths && charter.isElastic() && life.leadership.isAnnounced();
    if (finishesJob) {
      life.leadership.jobFinished(life.sequence.finished());
    }
    life.finality.askAfresh(finishesJob);
  }

  @Override
  public @Nullable Outcome poll() {
    if (bequest == null) {
      if (!life.isIn()) {
        return evicted ? Outcome.EVICTED : Outcome.LEFT;
      }
      // A group that is not elastic redoes no round, so there the confirmation only ensures that
      // our last bytes arrive. A peer's leave notice can replace our own request, unless we have
      // sent tensors to single members: only a confirmation shows that those have arrived.
      boolean declared =
          !finishesJob
              && life.finality.isDeclared()
              && life.peers().stream().noneMatch(peer -> peer.lane.hasSent());
      if (!declared
          && !life.finality.isConfirmed(peer -> !charter.isElastic() && peer.loss() != null)) {
        if (life.end() != null) {
          return Outcome.EVICTED;
        }
        life.requireHope(this::heading);
        return null;
      }
      life.sayFarewell();
      try {
        bequest = new LinkedHashMap<>(bequeaths ? estate.bequest() : Map.of());
      } catch (UncheckedIOException e) {
        throw new GroupLostException("the residuals were not handed over, since " + e.getMessage());
      }
      frames = List.copyOf(bequest.values());
      if (bequest.isEmpty()) {
        return Outcome.LEFT;
      }
      life.membership.leave(true);
    }
    Outcome outcome = handOver(bequest);
    if (outcome != null) {
      frames.forEach(SpooledFrame::release);
    }
    return outcome;
  }

  private @Nullable Outcome handOver(Map<String, Frame> residuals) {
    if (heir != null && heir.receipts.size() >= residuals.size()) {
      Iterator<Boolean> taken = heir.receipts.iterator();
      residuals.keySet().removeIf(name -> taken.next());
      if (residuals.isEmpty()) {
        return Outcome.HANDED_OVER;
      }
      heir = null;
    }
    if (life.end() != null || life.membership.isDown() || (heir != null && heir.loss() != null)) {
      return Outcome.NO_HEIR;
    }
    // The successor is chosen from the view without us, which also lacks the members that are
    // leaving at the same time.
    if (heir == null && life.sequence.circle() == null) {
      int rank = life.self().rank();
      Peer next =
          life.peers().stream()
              .filter(peer -> peer.loss() == null && !peer.saidFarewell && peer.receipts.isEmpty())
              .min(
                  Comparator.<Peer, Boolean>comparing(peer -> !peer.tether.isUp())
                      .thenComparingInt(
                          peer ->
                              Math.floorMod(peer.applicant.rank() - rank, charter.terms().size())))
              .orElse(null);
      if (next == null) {
        return Outcome.NO_HEIR;
      }
      heir = next;
      residuals.forEach(
          (name, frame) ->
              next.post.send(
                  Letter.of(
                      Letter.Kind.BEQUEST,
                      out -> {
                        Fields.writeText(out, name);
                        out.writeLongLE(life.sequence.finished());
                      },
                      List.of(frame))));
      next.post.advance();
    }
    return null;
  }

  @Override
  public String heading() {
    return bequest == null
        ? "the last round is not final: "
        : "the residuals were not handed over: ";
  }
}
