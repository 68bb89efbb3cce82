package io.gradwire.internal.membership;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.Control.Verdict;
import io.gradwire.internal.membership.Coordinator.Client;
import io.gradwire.internal.membership.Seat.Role;
import io.gradwire.internal.settings.Settings;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.function.IntPredicate;
import java.util.function.Predicate;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** Assigns ranks to the new workers of one group, and forms the group when enough have connected. Part of a {@link Chapter}. */
final class Admission {
  /** How long an elastic world that has its minimum of workers waits for one more. */
  private static final long LAST_CALL_NS = 10_000_000_000L;

  private static final String ONLY_LATE_RESTARTS =
      "the last job has finished, so workers that it had lost do not start another by themselves;"
          + " to run a new job, start its other ranks too or restart the coordinator";

  private final Register register;
  private final Succession succession;

  /** Whether the coordinator runs in rank 0, and serves one group with that worker's config. */
  private final boolean embedded;

  /** Whether a rank is worth waiting for. */
  private final IntPredicate expected;

  private final Predicate<Applicant> allowed;
  private boolean formsGroups = true;
  private long formAtNs = Register.NEVER;
  private @Nullable String failure;

  Admission(
      Register register,
      Succession succession,
      boolean embedded,
      IntPredicate expected,
      Predicate<Applicant> allowed) {
    this.allowed = allowed;
    this.register = register;
    this.succession = succession;
    this.embedded = embedded;
    this.expected = expected;
  }

  /** Returns why no more workers are admitted, or null. */
  @Nullable String failure() {
    return failure;
  }

  /** Admits a worker that asks to join for the first time, or sends it the reason for rejecting it. */
  void consider(Client client, Control.Join join) {
    Applicant applicant = join.applicant();
    List<Integer> ranks =
        (applicant.rank() == Settings.ANY_RANK
                ? IntStream.range(0, join.terms().size())
                : IntStream.of(applicant.rank()))
            .filter(rank -> allowed.test(applicant.withRank(rank)))
            .boxed()
            .toList();
    if (ranks.isEmpty()) {
      String reason =
          String.format(
              Locale.ROOT,
              "the allow-list does not give the key %s the place of %s; set its RANK, or correct its rank= there",
              applicant.key(),
              applicant);
      client.dismiss(Verdict.REFUSED, reason);
      turnedAway(reason);
      return;
    }
    clearAway(join);
    if (!embedded && register.isEmpty()) {
      register.terms = join.terms();
    }
    Terms usual = requireNonNull(register.terms);
    int rank =
        register.freeRanks().stream()
            .filter(ranks::contains)
            .findFirst()
            .orElse(ranks.get(ranks.size() - 1));
    Seat holder = register.holderOf(rank);
    boolean running = register.roster != null;
    if (!register.seats(Role.WITNESS).isEmpty()
        || (!running && !join.founder() && !register.knowsPast)) {
      client.dismiss(
          Verdict.BUSY, "has lost its record of the group, and waits to hear from every member");
    } else if (!running && !(join.founder() && formsGroups)) {
      client.dismiss(embedded && join.founder() ? Verdict.BUSY : Verdict.ENDED, usual.ended());
    } else if (running
        && (holder == null
            ? !usual.isElastic()
            : holder.client == null || holder.role == Role.RETIRED || holder.role == Role.LEAVER)) {
      client.dismiss(Verdict.BUSY, "still serves a group that has formed already");
    } else if (!join.terms().equals(usual) || rank >= usual.size()) {
      refuse(client, difference(join));
    } else if (holder != null) {
      String reason =
          applicant.rank() == Settings.ANY_RANK
              ? String.format(
                  Locale.ROOT,
                  ranks.size() < usual.size()
                      ? "all %d ranks that the allow-list gives its key are taken; give it more"
                      : "all %d ranks are taken; raise WORLD_SIZE to make room for more",
                  ranks.size())
              : String.format(
                  Locale.ROOT,
                  "a worker at %s claims the place of %s; give each worker its own RANK",
                  applicant.address(),
                  holder.applicant);
      client.dismiss(usual.isElastic() ? Verdict.TAKEN : Verdict.REFUSED, reason);
      turnedAway(usual.isElastic() ? register.trouble : reason);
    } else {
      Applicant ranked = applicant.withRank(rank);
      register.connect(register.seat(ranked, running ? Role.GUEST : Role.APPLICANT), client, join);
      // A sub-group knows from its parent which ranks are alive, so it can afford to wait longer.
      long lastCallNs = usual.isSubgroup() ? Register.NEVER : LAST_CALL_NS;
      formAtNs = register.nowNs + Math.min(lastCallNs, join.joinTimeoutNs() / 2);
      formIfDue();
    }
  }

  /** Describes how a worker's group config differs from that of the workers already admitted. */
  String difference(Control.Join join) {
    Terms usual = requireNonNull(register.terms);
    return usual.isSubgroup() && !register.isEmpty()
        ? join.terms()
            .otherList(
                join.applicant(),
                usual,
                Collections.min(register.seats(), Comparator.comparingInt(Seat::rank)).applicant)
        : join.terms().difference(join.applicant(), usual, embedded ? "rank 0" : "the group");
  }

  /** Frees the ranks of dead members when no member is left to report them. A new worker that claims a disconnected member's rank shows that this member has died, and thus that the rest cannot be training without the coordinator. Only then may their long absence end the group; until then they may just be cut off. A claim made with a different key proves nothing. */
  private void clearAway(Control.Join join) {
    long nowNs = register.nowNs;
    Seat holder = register.holderOf(join.applicant().rank());
    if (holder != null
        && holder.role == Role.MEMBER
        && holder.applicant.key().equals(join.applicant().key())
        && holder.isAbsentFor(Register.RETURN_NS, nowNs)) {
      register.stalledSinceNs = Math.min(register.stalledSinceNs, nowNs);
      succession.retire(holder, Role.RETIRED);
    }
    if (register.roster == null || register.isNeeded()) {
      register.stalledSinceNs = Register.NEVER;
      return;
    }
    boolean couldGoOn = join.terms().equals(register.terms) && join.terms().isElastic();
    if (register.stalledSinceNs != Register.NEVER
        && nowNs - register.stalledSinceNs >= (couldGoOn ? join.joinTimeoutNs() / 2 : 0)) {
      succession.end();
    }
  }

  /** If ranks disagree while the group forms, all of them fail, since there is no telling which is wrong. */
  private void refuse(Client client, String reason) {
    client.dismiss(Verdict.REFUSED, reason);
    if (register.roster == null) {
      failure = embedded ? reason : null;
      register.seats().forEach(seat -> register.remove(seat, Verdict.REFUSED, reason));
    }
  }

  /** Records that a worker was rejected. It may be the one that the group is waiting for. */
  void turnedAway(String reason) {
    if (register.roster == null && (embedded || !register.isEmpty())) {
      register.trouble = reason;
      register.hasNews = true;
    }
  }

  void formIfDue() {
    Terms terms = register.terms;
    if (register.roster != null
        || terms == null
        || !formsGroups
        || !register.seats(Role.WITNESS).isEmpty()) {
      return;
    }
    List<Seat> founders = register.seats(Role.APPLICANT);
    if (founders.size() >= terms.minMembers()
        && (formAtNs <= register.nowNs
            || register.freeRanks().stream().noneMatch(expected::test))) {
      if (founders.size() < terms.size()
          && founders.stream().allMatch(seat -> succession.mayBeLate(seat.rank()))) {
        // By themselves these workers would train the job again, and overwrite its exported model.
        if (register.trouble.isEmpty()) {
          turnedAway(ONLY_LATE_RESTARTS);
        }
        return;
      }
      formsGroups = !embedded;
      succession.issue(1, founders.stream().sorted(Comparator.comparingInt(Seat::rank)).toList());
    }
  }

  /** From now on, workers that come after the running group are told that the job has ended. */
  void formNoMore() {
    formsGroups = false;
    register
        .seats(Role.APPLICANT)
        .forEach(
            seat -> register.remove(seat, Verdict.ENDED, requireNonNull(register.terms).ended()));
  }
}
