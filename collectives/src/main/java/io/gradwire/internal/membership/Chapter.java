package io.gradwire.internal.membership;

import io.gradwire.internal.membership.Control.Verdict;
import io.gradwire.internal.membership.Coordinator.Client;
import io.gradwire.internal.membership.Seat.Role;
import java.util.Locale;
import java.util.function.Consumer;
import java.util.function.IntPredicate;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/** The part of a {@link Coordinator} that serves one group: the world, or a sub-group. It routes the workers' messages to admission, view sequencing and view recovery. */
final class Chapter {
  final Register register = new Register();
  final Succession succession;
  final Admission admission;
  private final Recollection recollection;
  private final Predicate<Applicant> allowed;

  /**
   * Starts with no running group.
   * @param fixed rank 0's config if the coordinator runs there and serves only that world; otherwise null
   * @param journal stores a view, and returns once it is durable
   * @param expected whether a rank is worth waiting for, when the group could form without it
   * @param allowed whether a worker's key may hold its rank
   */
  Chapter(
      @Nullable Terms fixed,
      Consumer<Journal.Entry> journal,
      IntPredicate expected,
      Predicate<Applicant> allowed) {
    this.allowed = allowed;
    boolean embedded = fixed != null;
    register.terms = fixed;
    register.knowsPast = embedded;
    succession = new Succession(register, journal, embedded ? 0 : -1);
    admission = new Admission(register, succession, embedded, expected, allowed);
    recollection = new Recollection(register, succession);
  }

  boolean isRunning() {
    return register.roster != null;
  }

  void applied(Client client, Control.Join join) {
    Seat seat = register.seatOf(join.applicant().incarnation());
    String failure = admission.failure();
    if (failure != null) {
      client.dismiss(Verdict.REFUSED, failure);
    } else if (seat != null && !seat.applicant.key().equals(join.applicant().key())) {
      client.dismiss(
          Verdict.REFUSED, "this worker poses as " + seat.applicant + ", which has another key");
    } else if (seat != null && seat.role != Role.RETIRED) {
      register.connect(seat, client, join);
    } else if (join.view() > 0 && !register.knowsPast) {
      recollection.summon(client, join);
    } else if (join.returning()) {
      // The worker may have been added to a view and removed again without learning of either. Each
      // incarnation is admitted only once, since the members have dropped their state for it.
      client.dismiss(Verdict.EVICTED, "the group went on without it");
    } else {
      admission.consider(client, join);
    }
  }

  void heard(Client client, Control message) {
    Seat seat = register.seatOf(client);
    if (seat == null) {
      return;
    }
    seat.heardNs = register.nowNs;
    if (message instanceof Control.Progress progress) {
      seat.progress = progress;
      if (seat.role == Role.MEMBER) {
        register.noteLeader(seat.rank(), progress.leader());
      }
    } else if (message instanceof Control.Links links) {
      seat.reported(links, register.nowNs);
      if (!links.gone().isEmpty() || !links.lost().isEmpty()) {
        succession.changeSoon();
      }
    } else if (message instanceof Control.Enter && seat.role == Role.GUEST) {
      seat.role = Role.ENTRANT;
      succession.changeAtOnce();
    } else if (message instanceof Control.Leave leave && seat.role == Role.MEMBER) {
      register.noteLeader(seat.rank(), leave.leader());
      succession.retire(seat, leave.lingers() ? Role.LEAVER : Role.RETIRED);
    } else if (message instanceof Control.View view && seat.role == Role.WITNESS) {
      recollection.hear(seat, view.roster());
    }
  }

  /** Removes the workers whose keys are no longer allowed to hold their ranks. */
  void review() {
    for (Seat seat : register.seats()) {
      if (seat.barred || allowed.test(seat.applicant)) {
        continue;
      }
      String reason =
          String.format(
              Locale.ROOT,
              "does not allow the key %s any more; it was removed from the allow-list, or from that"
                  + " rank",
              seat.applicant.key());
      if (register.isInView(seat)) {
        seat.barred = true;
        seat.dismiss(Verdict.BARRED, reason);
        succession.retire(seat, Role.RETIRED);
      } else {
        register.remove(seat, Verdict.BARRED, reason);
        register.hasNews = true;
      }
    }
  }

  void tick() {
    register.nowNs += Coordinator.TICK_NS;
    admission.formIfDue();
    succession.changeIfDue();
    register.spreadNews();
  }
}
