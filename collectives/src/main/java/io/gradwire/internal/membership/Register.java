package io.gradwire.internal.membership;

import io.gradwire.internal.membership.Control.Verdict;
import io.gradwire.internal.membership.Coordinator.Client;
import io.gradwire.internal.membership.Seat.Role;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** The coordinator's state for one group: its config, its view, and a record of each worker. The parts of a {@link Chapter} share it. */
final class Register {
  /** A live member reconnects within this time. */
  static final long RETURN_NS = 1_500_000_000;

  static final long NEVER = Long.MAX_VALUE;

  private final Map<Long, Seat> seats = new LinkedHashMap<>();
  private final Map<Client, Seat> connected = new HashMap<>();

  @Nullable Terms terms;

  /** The running group's view, or null if no group is running. */
  @Nullable Roster roster;

  /** Whether the coordinator would know of a running group. If not, it believes a worker that claims to be in one. */
  boolean knowsPast;

  /** Describes a worker that was rejected while the group was forming. */
  String trouble = "";

  /** Whether there is a change that needs no new view, and has not been sent to the workers yet. */
  boolean hasNews;

  /** The leader as the members last reported it. It is kept after the group ends, so that a launcher can tell whether the job succeeded. */
  Control.Leader leader = Control.Leader.NONE;

  /** By rank, what each member last said of itself. */
  private final BitSet skippedExport = new BitSet();

  long nowNs;

  /** Since when a member is known to be dead while no other member is connected. */
  long stalledSinceNs = NEVER;

  Seat seat(Applicant applicant, Role role) {
    Seat seat = new Seat(applicant, role, nowNs);
    seats.put(applicant.incarnation(), seat);
    return seat;
  }

  @Nullable Seat seatOf(long incarnation) {
    return seats.get(incarnation);
  }

  @Nullable Seat seatOf(Client client) {
    return connected.get(client);
  }

  /** Returns a copy, so that records may be removed while iterating over it. */
  List<Seat> seats() {
    return List.copyOf(seats.values());
  }

  List<Seat> seats(Role role) {
    return seats.values().stream().filter(seat -> seat.role == role).toList();
  }

  boolean isEmpty() {
    return seats.isEmpty();
  }

  boolean hasConnections() {
    return !connected.isEmpty();
  }

  void connect(Seat seat, Client client, Control.Join join) {
    if (seat.client != null) {
      connected.remove(seat.client);
      // Dials can overtake each other, so the dropped connection may be the newer one. Aborting it
      // makes the worker dial again.
      seat.client.drop();
    }
    seat.client = client;
    seat.heardNs = nowNs;
    seat.timeoutNs = join.peerTimeoutNs();
    connected.put(client, seat);
    stalledSinceNs = seat.role == Role.MEMBER ? NEVER : stalledSinceNs;
    hasNews = true;
    if (seat.role == Role.WITNESS) {
      client.tell(new Control.Answer(Verdict.RECALL, ""));
    } else if (roster != null) {
      client.tell(new Control.View(roster, lobby()));
    }
  }

  /** Handles the end of a worker's connection. That frees its rank unless it is in the view. */
  void hungUp(Client client) {
    Seat seat = connected.remove(client);
    if (seat == null) {
      return;
    }
    seat.client = null;
    seat.heardNs = nowNs;
    hasNews = true;
    if (!isInView(seat)) {
      seats.remove(seat.applicant.incarnation());
      trouble = seats.isEmpty() ? "" : trouble;
    } else if (seat.role == Role.LEAVER) {
      seat.role = Role.RETIRED;
    }
  }

  void remove(Seat seat, Verdict verdict, String reason) {
    seats.remove(seat.applicant.incarnation());
    connected.remove(seat.client);
    seat.dismiss(verdict, reason);
  }

  boolean isInView(Seat seat) {
    return roster != null && roster.holds(seat.applicant.incarnation());
  }

  /** Returns the worker that holds a rank. A member holds it until a view without that member has been issued. */
  @Nullable Seat holderOf(int rank) {
    return seats.values().stream()
        .filter(seat -> seat.rank() == rank && (seat.role != Role.LEAVER || isInView(seat)))
        .findFirst()
        .orElse(null);
  }

  List<Integer> freeRanks() {
    return IntStream.range(0, terms == null ? 0 : terms.size())
        .filter(rank -> holderOf(rank) == null)
        .boxed()
        .toList();
  }

  Control.Lobby lobby() {
    List<Applicant> visitors = new ArrayList<>();
    List<Integer> absent = new ArrayList<>();
    List<Integer> barred = new ArrayList<>();
    for (Seat seat : seats.values()) {
      if (!isInView(seat)) {
        visitors.add(seat.applicant);
      } else if (seat.barred) {
        barred.add(seat.rank());
      } else if (seat.client == null) {
        absent.add(seat.rank());
      }
    }
    return new Control.Lobby(visitors, absent, barred);
  }

  /** Sends the workers what has changed without a new view. */
  void spreadNews() {
    if (hasNews) {
      hasNews = false;
      Control news = roster != null ? lobby() : new Control.Waiting(freeRanks(), trouble);
      seats.values().stream()
          .filter(seat -> seat.role != Role.WITNESS)
          .forEach(seat -> seat.tell(news));
    }
  }

  /** Whether a member may still need the coordinator. */
  boolean isNeeded() {
    return seats(Role.MEMBER).stream().anyMatch(member -> !member.isAbsentFor(RETURN_NS, nowNs));
  }

  /** Whether a rank is a member or joining, and has not been disconnected for longer than its timeout. */
  boolean isPresent(int rank) {
    Seat holder = holderOf(rank);
    return holder != null
        && holder.role != Role.RETIRED
        && holder.role != Role.LEAVER
        && (holder.timeoutNs == 0
            || !holder.isAbsentFor(Math.max(RETURN_NS, holder.timeoutNs), nowNs));
  }

  void noteLeader(int sender, Control.Leader report) {
    leader = leader.orNewer(report);
    skippedExport.set(sender, report.skippedExport());
  }

  /** A new group begins. */
  void forgetLeader() {
    leader = Control.Leader.NONE;
    skippedExport.clear();
  }

  Control.Status status(String job) {
    Terms known = terms == null || seats.isEmpty() ? new Terms(0, 0) : terms;
    return new Control.Status(
        job,
        known.size(),
        known.minMembers(),
        roster == null ? 0 : roster.view(),
        new Control.Leader(
            leader.round(),
            leader.rank(),
            leader.finishedJob(),
            leader.rank() >= 0 && skippedExport.get(leader.rank())),
        seats.values().stream()
            .sorted(Comparator.comparingInt(Seat::rank))
            .map(seat -> seat.row(nowNs))
            .toList());
  }
}
