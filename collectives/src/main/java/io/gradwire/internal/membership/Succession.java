package io.gradwire.internal.membership;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.Control.Verdict;
import io.gradwire.internal.membership.Seat.Role;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;

/** Issues one group's views in order, from the first until the group ends. Part of a {@link Chapter}. */
final class Succession {
  /** How long link reports are collected, so that one fault causes only one view change. */
  private static final long COLLECTION_NS = 50_000_000;

  private final Register register;
  private final Consumer<Journal.Entry> journal;

  /** The rank that runs the coordinator, or -1. */
  private final int spared;

  /** The ranks that were evicted while silent, and have not been members since. */
  private final Set<Integer> silenced = new HashSet<>();

  /** For each rank, the last incarnation that was in a view of the running group. */
  private final Map<Integer, Long> latest = new HashMap<>();

  /** The ranks that the newest group has lost, or that joined it while it ran. */
  private final Set<Integer> interrupted = new HashSet<>();

  private long changeAtNs = Register.NEVER;

  Succession(Register register, Consumer<Journal.Entry> journal, int spared) {
    this.register = register;
    this.journal = journal;
    this.spared = spared;
  }

  /** Continues from a view that was issued before this coordinator started. */
  void resume(Journal.Entry entry) {
    register.knowsPast = true;
    if (!entry.roster().members().isEmpty()) {
      register.terms = entry.terms();
      register.roster = entry.roster();
      for (Applicant member : entry.roster().members()) {
        Seat seat = register.seatOf(member.incarnation());
        (seat == null ? register.seat(member, Role.MEMBER) : seat).role = Role.MEMBER;
        latest.put(member.rank(), member.incarnation());
      }
    }
  }

  void retire(Seat seat, Role role) {
    seat.role = role;
    register.hasNews = true;
    changeSoon();
    if (register.seats(Role.MEMBER).isEmpty()) {
      end();
    }
  }

  /** Schedules a view change for when the other reports of the same fault will have arrived. */
  void changeSoon() {
    changeAtNs = Math.min(changeAtNs, register.nowNs + COLLECTION_NS);
  }

  void changeAtOnce() {
    changeAtNs = register.nowNs;
  }

  void changeIfDue() {
    if (changeAtNs > register.nowNs) {
      return;
    }
    changeAtNs = Register.NEVER;
    Roster old = register.roster;
    if (old == null || !requireNonNull(register.terms).isElastic()) {
      return;
    }
    List<Seat> staying = new ArrayList<>();
    for (Applicant member : old.members()) {
      Seat seat = requireNonNull(register.seatOf(member.incarnation()));
      if (seat.role == Role.MEMBER) {
        staying.add(seat);
      }
    }
    Set<Integer> evicted = Eviction.choose(staying, old.view(), spared, register.nowNs);
    staying.removeIf(seat -> evicted.contains(seat.rank()));
    if (Eviction.awaitsEvidence(staying, old.view())) {
      changeSoon();
    }
    List<Seat> entrants = register.seats(Role.ENTRANT);
    if (staying.isEmpty()) {
      end();
    } else if (staying.size() < old.members().size() || !entrants.isEmpty()) {
      staying.addAll(entrants);
      issue(old.view() + 1, staying);
    }
  }

  /** Stores the view before announcing it. Otherwise a restarted coordinator could issue the same number with other members. */
  void issue(int view, List<Seat> members) {
    Roster next = new Roster(view, members.stream().map(seat -> seat.applicant).toList());
    note(next);
    if (register.roster == null) {
      register.forgetLeader();
      interrupted.clear();
    }
    register.roster = next;
    register.knowsPast = true;
    register.trouble = "";
    for (Seat seat : register.seats()) {
      if (members.contains(seat) ? seat.role == Role.ENTRANT : seat.role == Role.MEMBER) {
        interrupted.add(seat.rank());
      }
      if (members.contains(seat)) {
        seat.firstView = seat.role == Role.MEMBER ? seat.firstView : view;
        seat.role = Role.MEMBER;
        silenced.remove(seat.rank());
        latest.put(seat.rank(), seat.applicant.incarnation());
      } else if (seat.role != Role.GUEST && seat.role != Role.LEAVER) {
        if (seat.role == Role.MEMBER && seat.isQuiet(register.nowNs)) {
          silenced.add(seat.rank());
        }
        register.remove(seat, Verdict.EVICTED, "the others lost their links to it");
      }
    }
    announce(next);
  }

  Journal.Entry note(Roster view) {
    Journal.Entry entry = new Journal.Entry(requireNonNull(register.terms), view);
    journal.accept(entry);
    return entry;
  }

  void announce(Roster view) {
    Control.View news = new Control.View(view, register.lobby());
    register.hasNews = false;
    register.seats().forEach(seat -> seat.tell(news));
  }

  void end() {
    note(new Roster(requireNonNull(register.roster).view(), List.of()));
    register.roster = null;
    register.stalledSinceNs = Register.NEVER;
    latest.clear();
    register.seats().forEach(seat -> register.remove(seat, Verdict.EVICTED, "the group has ended"));
  }

  /** Whether a worker of this rank may be a restart that has missed the end of a finished job. */
  boolean mayBeLate(int rank) {
    return register.leader.finishedJob()
        && register.leader.rank() != rank
        && interrupted.contains(rank);
  }

  boolean hasEvicted(int rank) {
    return silenced.contains(rank);
  }

  /** Whether this was the last incarnation of its rank to be a member of the running group. */
  boolean hasHeld(long incarnation) {
    return latest.containsValue(incarnation);
  }
}
