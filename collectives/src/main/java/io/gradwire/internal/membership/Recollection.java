package io.gradwire.internal.membership;

import io.gradwire.internal.membership.Control.Verdict;
import io.gradwire.internal.membership.Seat.Role;
import java.util.Comparator;
import java.util.Objects;

/** Rebuilds a group's view from its members, for a coordinator that has lost its view store. */
final class Recollection {
  private final Register register;
  private final Succession succession;

  Recollection(Register register, Succession succession) {
    this.register = register;
    this.succession = succession;
  }

  /** Registers a worker that claims to be in a view, and asks it for that view. */
  void summon(Coordinator.Client client, Control.Join join) {
    register.connect(register.seat(join.applicant(), Role.WITNESS), client, join);
    register.terms = join.terms();
  }

  /** Adopts the newest view that any worker has reported, once all members of that view have reported. A majority is not enough: one of the rest may have a newer view, and then two groups would continue. */
  void hear(Seat witness, Roster recalled) {
    witness.recalled = recalled;
    Roster newest =
        register.seats().stream()
            .map(seat -> seat.recalled)
            .filter(Objects::nonNull)
            .max(Comparator.comparingInt(Roster::view))
            .orElseThrow();
    for (Applicant member : newest.members()) {
      Seat seat = register.seatOf(member.incarnation());
      if (seat == null || seat.recalled == null || !seat.applicant.key().equals(member.key())) {
        return;
      }
    }
    succession.resume(succession.note(newest));
    dismiss(Role.WITNESS, "the group went on without it");
    dismiss(Role.APPLICANT, "a group is running already");
    succession.changeSoon();
    succession.announce(newest);
  }

  private void dismiss(Role role, String reason) {
    register.seats(role).forEach(seat -> register.remove(seat, Verdict.EVICTED, reason));
  }
}
