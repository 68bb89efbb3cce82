package io.gradwire.internal.membership;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.Control.Verdict;
import io.gradwire.internal.membership.Seat.Role;
import io.gradwire.internal.settings.Settings;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Admits workers and orders the views. A state machine with no I/O, threads or clock.
 *
 * <p>It evicts a member only on the word of another, or when a new worker claims its rank. Its own
 * connections are no evidence: if it is cut off itself, training goes on without it.
 */
public final class Coordinator {
  /** How often {@link #tick} is to be called. */
  public static final long TICK_NS = 25_000_000;

  /** How long reports are collected, so that one view settles what one fault has caused. */
  private static final long COLLECTION_NS = 50_000_000;

  /** A living member dials again sooner than this. */
  private static final long RETURN_NS = 1_500_000_000;

  /** How long an elastic group that could start waits for one more worker. */
  private static final long LAST_CALL_NS = 10_000_000_000L;

  private static final long NEVER = Long.MAX_VALUE;

  /** A way to reach one worker. */
  public interface Client {
    void tell(Control message);

    /** Gives a last answer, and says goodbye. */
    void dismiss(Verdict verdict, String reason);

    /** Ends the connection without a goodbye, so that a worker which still uses it dials again. */
    void drop();
  }

  private final Journal journal;

  /** Whether it lives in rank 0, and serves one group on that worker's terms. */
  private final boolean embedded;

  private final Map<Long, Seat> seats = new LinkedHashMap<>();
  private final Map<Client, Seat> connected = new HashMap<>();

  /** The ranks that were evicted in silence, and have not been members since. */
  private final Set<Integer> silenced = new HashSet<>();

  private @Nullable Terms terms;

  /** The running group's view. */
  private @Nullable Roster roster;

  /**
   * Whether it would know of a running group. Otherwise it believes a worker that says there is
   * one.
   */
  private boolean knowsPast;

  private boolean formsGroups = true;
  private String trouble = "";
  private @Nullable String failure;
  private boolean hasNews;
  private long nowNs;
  private long changeAtNs = NEVER;
  private long formAtNs = NEVER;

  /** Since when a member is known to be dead while none can be told. */
  private long stalledSinceNs = NEVER;

  private Coordinator(Journal journal, @Nullable Terms terms) {
    this.journal = journal;
    this.terms = terms;
    embedded = terms != null;
    knowsPast = embedded;
  }

  /** One that lives in rank 0. It writes to its journal, but never reads it. */
  public static Coordinator embedded(Terms terms, Journal journal) {
    return new Coordinator(journal, terms);
  }

  /** One that stands alone, and serves group after group. It resumes the one in its journal. */
  public static Coordinator separate(Journal journal) {
    Coordinator coordinator = new Coordinator(journal, null);
    journal.read().ifPresent(coordinator::resume);
    return coordinator;
  }

  private void resume(Journal.Entry entry) {
    knowsPast = true;
    if (!entry.roster().members().isEmpty()) {
      terms = entry.terms();
      roster = entry.roster();
      for (Applicant member : roster.members()) {
        seats.computeIfAbsent(member.incarnation(), key -> new Seat(member, Role.MEMBER, nowNs))
                .role =
            Role.MEMBER;
      }
    }
  }

  /** A worker has connected. */
  public void applied(Client client, Control.Join join) {
    Seat seat = seats.get(join.applicant().incarnation());
    if (failure != null) {
      client.dismiss(Verdict.REFUSED, failure);
    } else if (seat != null && seat.role != Role.RETIRED) {
      connect(seat, client, join);
    } else if (join.view() > 0 && !knowsPast) {
      connect(seat(join.applicant(), Role.WITNESS), client, join);
      terms = join.terms();
    } else if (join.returning()) {
      // It may have been in a view and out again without hearing of either. Each incarnation is
      // admitted once, since the members' record of it is gone.
      client.dismiss(Verdict.EVICTED, "the group went on without it");
    } else {
      consider(client, join);
    }
  }

  private void consider(Client client, Control.Join join) {
    clearAway(join);
    Applicant applicant = join.applicant();
    if (!embedded && seats.isEmpty()) {
      terms = join.terms();
    }
    Terms usual = requireNonNull(terms);
    int rank =
        applicant.rank() == Settings.ANY_RANK
            ? freeRanks().stream().findFirst().orElse(usual.size() - 1)
            : applicant.rank();
    Seat holder = holderOf(rank);
    if (!seats(Role.WITNESS).isEmpty() || (roster == null && !join.founder() && !knowsPast)) {
      client.dismiss(
          Verdict.BUSY, "has lost its record of the group, and waits to hear from every member");
    } else if (roster == null && !(join.founder() && formsGroups)) {
      client.dismiss(
          embedded && join.founder() ? Verdict.BUSY : Verdict.ENDED, "serves a job that has ended");
    } else if (roster != null
        && (holder == null
            ? !usual.isElastic()
            : holder.client == null || holder.role == Role.RETIRED || holder.role == Role.LEAVER)) {
      client.dismiss(Verdict.BUSY, "still serves a group that has formed already");
    } else if (!join.terms().equals(usual) || rank >= usual.size()) {
      refuse(client, join.terms().difference(applicant, usual, embedded ? "rank 0" : "the group"));
    } else if (holder != null) {
      String reason =
          applicant.rank() == Settings.ANY_RANK
              ? "all %d ranks are taken; raise WORLD_SIZE to make room for more"
                  .formatted(usual.size())
              : "a worker at %s claims the place of %s; give each worker its own RANK"
                  .formatted(applicant.address(), holder.applicant);
      client.dismiss(usual.isElastic() ? Verdict.TAKEN : Verdict.REFUSED, reason);
      turnedAway(usual.isElastic() ? trouble : reason);
    } else {
      Applicant ranked =
          new Applicant(rank, applicant.incarnation(), applicant.address(), applicant.site());
      connect(seat(ranked, roster == null ? Role.APPLICANT : Role.GUEST), client, join);
      formAtNs = nowNs + Math.min(LAST_CALL_NS, join.joinTimeoutNs() / 2);
      formIfDue();
    }
  }

  /**
   * Frees the places of dead members where nobody is left to report them. A claim to an absent
   * member's rank shows that it has died, and so that the rest cannot be training without us. Only
   * then may their long absence end the group; before, they may just be cut off.
   */
  private void clearAway(Control.Join join) {
    Seat holder = holderOf(join.applicant().rank());
    if (holder != null && holder.role == Role.MEMBER && holder.isAbsentFor(RETURN_NS, nowNs)) {
      stalledSinceNs = Math.min(stalledSinceNs, nowNs);
      retire(holder, Role.RETIRED);
    }
    if (roster == null || isNeeded()) {
      stalledSinceNs = NEVER;
      return;
    }
    boolean couldGoOn = join.terms().equals(terms) && join.terms().isElastic();
    if (stalledSinceNs != NEVER
        && nowNs - stalledSinceNs >= (couldGoOn ? join.joinTimeoutNs() / 2 : 0)) {
      end();
    }
  }

  /** Ranks that disagree while the group forms all fail, since none of them is the odd one out. */
  private void refuse(Client client, String reason) {
    client.dismiss(Verdict.REFUSED, reason);
    if (roster == null) {
      failure = embedded ? reason : null;
      List.copyOf(seats.values()).forEach(seat -> remove(seat, Verdict.REFUSED, reason));
    }
  }

  private Seat seat(Applicant applicant, Role role) {
    Seat seat = new Seat(applicant, role, nowNs);
    seats.put(applicant.incarnation(), seat);
    return seat;
  }

  private void connect(Seat seat, Client client, Control.Join join) {
    if (seat.client != null) {
      connected.remove(seat.client);
      // Dials can overtake each other, so this may be the newer one.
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

  /** A worker could not be admitted. It may be the one that the group waits for. */
  public void turnedAway(String reason) {
    if (roster == null && (embedded || !seats.isEmpty())) {
      trouble = reason;
      hasNews = true;
    }
  }

  /** A worker has spoken. */
  public void heard(Client client, Control message) {
    Seat seat = connected.get(client);
    if (seat == null) {
      return;
    }
    seat.heardNs = nowNs;
    if (message instanceof Control.Progress progress) {
      seat.progress = progress;
    } else if (message instanceof Control.Links links) {
      seat.links = links;
      if (!links.gone().isEmpty() || !links.lost().isEmpty()) {
        changeIn(COLLECTION_NS);
      }
    } else if (message instanceof Control.Enter && seat.role == Role.GUEST) {
      seat.role = Role.ENTRANT;
      changeIn(0);
    } else if (message instanceof Control.Leave leave && seat.role == Role.MEMBER) {
      retire(seat, leave.lingers() ? Role.LEAVER : Role.RETIRED);
    } else if (message instanceof Control.View view && seat.role == Role.WITNESS) {
      seat.recalled = view.roster();
      recollect();
    }
  }

  /** A client's connection has ended. That frees any place but a member's. */
  public void hungUp(Client client) {
    Seat seat = connected.remove(client);
    if (seat == null) {
      return;
    }
    seat.client = null;
    seat.heardNs = nowNs;
    hasNews = true;
    if (roster == null || !roster.holds(seat.applicant.incarnation())) {
      seats.remove(seat.applicant.incarnation());
      trouble = seats.isEmpty() ? "" : trouble;
    } else if (seat.role == Role.LEAVER) {
      seat.role = Role.RETIRED;
    }
  }

  private void retire(Seat seat, Role role) {
    seat.role = role;
    hasNews = true;
    changeIn(COLLECTION_NS);
    if (seats(Role.MEMBER).isEmpty()) {
      end();
    }
  }

  private void changeIn(long delayNs) {
    changeAtNs = Math.min(changeAtNs, nowNs + delayNs);
  }

  /**
   * Lets {@link #TICK_NS} pass. Counting ticks, it does not blame its own pauses on the workers.
   */
  public void tick() {
    nowNs += TICK_NS;
    formIfDue();
    if (changeAtNs <= nowNs) {
      changeAtNs = NEVER;
      change();
    }
    if (hasNews) {
      hasNews = false;
      Control news = roster != null ? lobby() : new Control.Waiting(freeRanks(), trouble);
      seats.values().stream()
          .filter(seat -> seat.role != Role.WITNESS)
          .forEach(seat -> seat.tell(news));
    }
  }

  private void formIfDue() {
    if (roster != null || terms == null || !formsGroups || !seats(Role.WITNESS).isEmpty()) {
      return;
    }
    List<Seat> founders = seats(Role.APPLICANT);
    if (founders.size() == terms.size()
        || (founders.size() >= terms.minMembers() && formAtNs <= nowNs)) {
      formsGroups = !embedded;
      issue(1, founders.stream().sorted(Comparator.comparingInt(Seat::rank)).toList());
    }
  }

  private void change() {
    Roster old = roster;
    if (old == null || !requireNonNull(terms).isElastic()) {
      return;
    }
    List<Seat> staying = new ArrayList<>();
    for (Applicant member : old.members()) {
      Seat seat = requireNonNull(seats.get(member.incarnation()));
      if (seat.role == Role.MEMBER) {
        staying.add(seat);
      }
    }
    Set<Integer> evicted = Eviction.choose(staying, old.view(), embedded ? 0 : -1, nowNs);
    staying.removeIf(seat -> evicted.contains(seat.rank()));
    List<Seat> entrants = seats(Role.ENTRANT);
    if (staying.isEmpty()) {
      end();
    } else if (staying.size() < old.members().size() || !entrants.isEmpty()) {
      staying.addAll(entrants);
      issue(old.view() + 1, staying);
    }
  }

  /**
   * The journal comes first: a view that a restart forgot could be issued again with other members.
   */
  private void issue(int view, List<Seat> members) {
    Roster next = new Roster(view, members.stream().map(seat -> seat.applicant).toList());
    journal.write(new Journal.Entry(requireNonNull(terms), next));
    roster = next;
    knowsPast = true;
    trouble = "";
    for (Seat seat : List.copyOf(seats.values())) {
      if (members.contains(seat)) {
        seat.firstView = seat.role == Role.MEMBER ? seat.firstView : view;
        seat.role = Role.MEMBER;
        silenced.remove(seat.rank());
      } else if (seat.role != Role.GUEST && seat.role != Role.LEAVER) {
        if (seat.role == Role.MEMBER && seat.isQuiet(nowNs)) {
          silenced.add(seat.rank());
        }
        remove(seat, Verdict.EVICTED, "the others lost their links to it");
      }
    }
    announce(next);
  }

  private void announce(Roster view) {
    Control.View news = new Control.View(view, lobby());
    hasNews = false;
    seats.values().forEach(seat -> seat.tell(news));
  }

  private void end() {
    journal.write(
        new Journal.Entry(
            requireNonNull(terms), new Roster(requireNonNull(roster).view(), List.of())));
    roster = null;
    stalledSinceNs = NEVER;
    List.copyOf(seats.values())
        .forEach(seat -> remove(seat, Verdict.EVICTED, "the group has ended"));
  }

  /**
   * Takes up the newest view that any witness has, once all its members have come. A majority would
   * not do: one of the rest may hold a newer view, and then two sides would go on.
   */
  private void recollect() {
    Roster newest =
        seats.values().stream()
            .map(seat -> seat.recalled)
            .filter(Objects::nonNull)
            .max(Comparator.comparingInt(Roster::view))
            .orElseThrow();
    for (Applicant member : newest.members()) {
      Seat seat = seats.get(member.incarnation());
      if (seat == null || seat.recalled == null) {
        return;
      }
    }
    Journal.Entry entry = new Journal.Entry(requireNonNull(terms), newest);
    journal.write(entry);
    resume(entry);
    seats(Role.WITNESS)
        .forEach(seat -> remove(seat, Verdict.EVICTED, "the group went on without it"));
    seats(Role.APPLICANT)
        .forEach(seat -> remove(seat, Verdict.EVICTED, "a group is running already"));
    changeIn(COLLECTION_NS);
    announce(newest);
  }

  private void remove(Seat seat, Verdict verdict, String reason) {
    seats.remove(seat.applicant.incarnation());
    connected.remove(seat.client);
    seat.dismiss(verdict, reason);
  }

  private List<Seat> seats(Role role) {
    return seats.values().stream().filter(seat -> seat.role == role).toList();
  }

  /** A rank is held until a view without its holder has been issued. */
  private @Nullable Seat holderOf(int rank) {
    return seats.values().stream()
        .filter(seat -> seat.rank() == rank)
        .filter(
            seat ->
                seat.role != Role.LEAVER
                    || (roster != null && roster.holds(seat.applicant.incarnation())))
        .findFirst()
        .orElse(null);
  }

  private List<Integer> freeRanks() {
    return IntStream.range(0, terms == null ? 0 : terms.size())
        .filter(rank -> holderOf(rank) == null)
        .boxed()
        .toList();
  }

  private Control.Lobby lobby() {
    List<Applicant> visitors = new ArrayList<>();
    List<Integer> absent = new ArrayList<>();
    for (Seat seat : seats.values()) {
      if (!requireNonNull(roster).holds(seat.applicant.incarnation())) {
        visitors.add(seat.applicant);
      } else if (seat.client == null) {
        absent.add(seat.rank());
      }
    }
    return new Control.Lobby(visitors, absent);
  }

  /** From now on, tells those who come after the running group that the job has ended. */
  public void formNoMore() {
    formsGroups = false;
    seats(Role.APPLICANT)
        .forEach(seat -> remove(seat, Verdict.ENDED, "serves a job that has ended"));
  }

  public boolean hasEvicted(int rank) {
    return silenced.contains(rank);
  }

  /** Whether a member may still need it. */
  public boolean isNeeded() {
    return seats(Role.MEMBER).stream().anyMatch(member -> !member.isAbsentFor(RETURN_NS, nowNs));
  }

  public Control.Status status(String job) {
    Terms known = terms == null || seats.isEmpty() ? new Terms(0, 0) : terms;
    return new Control.Status(
        job,
        known.size(),
        known.minMembers(),
        roster == null ? 0 : roster.view(),
        seats.values().stream()
            .sorted(Comparator.comparingInt(Seat::rank))
            .map(seat -> seat.row(nowNs))
            .toList());
  }
}
