package io.gradwire.server.internal.serve;

import io.gradwire.internal.wire.Network;
import io.gradwire.server.internal.state.Ledger;
import io.gradwire.server.internal.store.Upload;
import io.gradwire.server.internal.wire.Claim;
import io.gradwire.server.internal.wire.Envelope;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.server.internal.wire.Request;
import io.gradwire.server.internal.wire.Want;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Passes a worker's state to other workers. A server that only averages holds no model, so a joiner
 * gets a member's. It keeps one handout, in the spool and not in the journal: after a restart the
 * joiner asks again.
 *
 * <p>Under ssp and async the server holds the weights, and a joiner gets only the latest note that
 * came with an update. A server that has none asks the members for one.
 */
final class Handouts {
  private final Shard shard;
  private final Ledger ledger;
  private final Network network;
  private final long keptNs;
  private @Nullable Upload kept;
  private Request.Put label = new Request.Put(Want.NONE, false);
  private long usedNs;
  private byte[] note = Claim.NONE.note();

  Handouts(Shard shard, Ledger ledger, Network network, long keptNs) {
    this.shard = shard;
    this.ledger = ledger;
    this.network = network;
    this.keptNs = keptNs;
  }

  private List<Visit> joiners() {
    return shard.waiting().stream()
        .filter(visit -> visit.waiting() instanceof Request.Get get && get.version() == Want.NONE)
        .toList();
  }

  private static boolean holds(Visit joiner) {
    return joiner.waiting() instanceof Request.Get get && get.holds();
  }

  private boolean passesNotes() {
    return !ledger.title().declaration().consistency().isSync();
  }

  /** An empty note means that its worker has no news. */
  void keepNote(byte[] latest) {
    note = latest.length > 0 ? latest : note;
  }

  /** A new job begins. */
  void forgetNote() {
    note = Claim.NONE.note();
  }

  /** What to ask of one member of the round that has just closed, or of one that has pushed. */
  Reply.Errand errand() {
    if (passesNotes()) {
      return note.length == 0 ? Reply.Errand.DONATE : Reply.Errand.NONE;
    }
    List<Visit> joiners = joiners();
    return joiners.isEmpty()
        ? Reply.Errand.NONE
        : joiners.stream().anyMatch(Handouts::holds)
            ? Reply.Errand.DONATE_FIRST
            : Reply.Errand.DONATE;
  }

  void put(Visit visit, Request.Put put) {
    if (put.version() >= label.version()) {
      close();
      kept = visit.takeBody();
      label = put;
      usedNs = network.nowNs();
    }
    visit.answer(Reply.Answer.of(Reply.Status.OK));
    if (put.snapshot() && !ledger.values().history().covers(label.version())) {
      // The rounds since the snapshot are no longer kept, so these joiners must ask again and block
      // the rounds.
      joiners().stream()
          .filter(joiner -> !holds(joiner))
          .forEach(joiner -> joiner.answer(Reply.Answer.of(Reply.Status.GONE)));
    }
  }

  void get(Visit visit, Request.Get get) {
    Upload handout = kept;
    if (get.version() != Want.NONE) {
      if (handout != null && !label.snapshot() && label.version() == get.version()) {
        send(visit, handout);
      } else {
        visit.answer(Reply.Answer.of(Reply.Status.GONE));
      }
    } else if (passesNotes()) {
      sendNote(visit);
    } else if (!ledger.roll().isAtWork()) {
      visit.answer(Reply.Answer.of(Reply.Status.NOBODY));
    } else if (handout != null
        && label.snapshot()
        && (get.holds()
            ? label.version() == ledger.values().version()
            : ledger.values().history().covers(label.version()))) {
      if (get.holds()) {
        shard.enter(visit, false, 0);
      }
      send(visit, handout);
    }
  }

  /** A joiner asks again after GONE, since the first workers send a note with their next push. */
  private void sendNote(Visit visit) {
    if (note.length > 0) {
      visit.answer(
          Delivery.of(Reply.Answer.of(Reply.Status.OK), "").enclosing(Reply.Kind.HANDOUT, 0, note));
    } else {
      boolean mayCome = ledger.roll().members().stream().anyMatch(row -> row.founder);
      visit.answer(Reply.Answer.of(mayCome ? Reply.Status.GONE : Reply.Status.NOBODY));
    }
  }

  private void send(Visit visit, Upload handout) {
    long version = label.version();
    visit.answer(
        new Delivery(Reply.Answer.of(Reply.Status.OK).with(Reply.Status.OK, version, true)) {
          private boolean begun;

          @Override
          @Nullable Envelope next() {
            if (begun) {
              return null;
            }
            begun = true;
            if (!isKept(handout)) {
              lost();
              return null;
            }
            validWhile(() -> isKept(handout));
            return enclosure(Reply.Kind.HANDOUT, version, handout);
          }

          @Override
          void lost() {
            conclude(Reply.Status.GONE, version, false);
          }
        });
  }

  @SuppressWarnings("ReferenceEquality") // Two bodies that reuse the same frame are equal, so compare identity.
  private boolean isKept(Upload handout) {
    usedNs = network.nowNs();
    return handout == kept;
  }

  /** Frees a blob that nobody has read for the retention time. */
  void tick() {
    if (network.nowNs() - usedNs > keptNs) {
      close();
    }
  }

  void close() {
    if (kept != null) {
      kept.close();
      kept = null;
    }
  }
}
