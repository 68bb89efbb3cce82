package io.gradwire.internal.membership;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.Control.Verdict;
import io.gradwire.internal.membership.Coordinator.Client;
import io.gradwire.internal.membership.Seat.Role;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/** The coordinator's sub-groups, by path. Each has a {@link Chapter} like the world's, which is created when its first worker asks to join and removed with its last member. */
final class Subgroups {
  static final int MAX_GROUPS = 1024;

  /**
   * Two different rank lists that were given the same name while the group formed.
   * @param untold the parent's ranks on either list that had not asked to join by then
   */
  private record Dispute(List<Terms> sides, String reason, Set<Integer> untold, long untilNs) {}

  private final Chapter world;
  private final Ledger ledger;
  private final Predicate<Applicant> allowed;
  private final Map<String, Chapter> groups = new LinkedHashMap<>();
  private final Map<String, Dispute> disputes = new HashMap<>();

  /** The groups whose parent has ended. */
  private final Set<String> orphans = new HashSet<>();

  Subgroups(Chapter world, Ledger ledger, Predicate<Applicant> allowed) {
    this.allowed = allowed;
    this.world = world;
    this.ledger = ledger;
  }

  void resume(Journal.Entry entry) {
    open(entry.terms().group()).succession.resume(entry);
    if (!world.isRunning()) {
      orphans.add(entry.terms().group());
    }
  }

  private Chapter open(String path) {
    Chapter group = new Chapter(null, this::write, rank -> isExpected(path, rank), allowed);
    group.register.knowsPast = !ledger.isPartial();
    groups.put(path, group);
    return group;
  }

  /** Stores the view of any group, including the world. */
  void write(Journal.Entry entry) {
    ledger.write(entry);
    String path = entry.terms().group();
    disputes.remove(path);
    if (entry.roster().members().isEmpty()) {
      String prefix = path.isEmpty() ? "" : path + Terms.SEPARATOR;
      groups.keySet().stream().filter(other -> other.startsWith(prefix)).forEach(orphans::add);
      disputes.keySet().removeIf(other -> other.startsWith(prefix));
    }
  }

  private @Nullable Chapter runningParentOf(Terms terms) {
    Chapter parent = terms.parent().isEmpty() ? world : groups.get(terms.parent());
    return parent != null && parent.isRunning() ? parent : null;
  }

  /** Whether the worker with a sub-group's rank is present in the parent. */
  private boolean isExpected(String path, int rank) {
    Terms terms = requireNonNull(requireNonNull(groups.get(path)).register.terms);
    Chapter parent = runningParentOf(terms);
    // During view recovery, workers with different rank lists may have left records whose ranks are
    // beyond the last list.
    return parent != null
        && rank < terms.size()
        && parent.register.isPresent(terms.ranks().get(rank));
  }

  /** Handles a request to join. Returns the group that took the request, or null if it was rejected before that. */
  @Nullable Chapter applied(Client client, Control.Join join) {
    String path = join.terms().group();
    sweep(path);
    Chapter group = groups.get(path);
    if (group == null && groups.size() >= MAX_GROUPS) {
      client.dismiss(
          Verdict.REFUSED,
          String.format(
              Locale.ROOT,
              "the job has %d groups open, which is the limit; close some",
              MAX_GROUPS));
      return null;
    }
    group = group == null ? open(path) : group;
    Control.Answer objection = join.returning() || join.view() > 0 ? null : objection(group, join);
    if (objection != null) {
      client.dismiss(objection.verdict(), objection.reason());
      return null;
    }
    group.applied(client, join);
    return group;
  }

  /** Returns the rejection of a new worker under the rules that only sub-groups have, or null. */
  private Control.@Nullable Answer objection(Chapter group, Control.Join join) {
    Terms terms = join.terms();
    if (runningParentOf(terms) == null) {
      // Without the parent's view the coordinator cannot tell which ranks are really absent, and
      // might form a second group beside a running one.
      return ledger.isPartial()
          ? new Control.Answer(
              Verdict.BUSY,
              "has lost its record of the parent, and waits to hear from every member")
          : new Control.Answer(Verdict.ENDED, "no longer serves the parent group");
    }
    Seat holder =
        requireNonNull(runningParentOf(terms))
            .register
            .holderOf(terms.ranks().get(join.applicant().rank()));
    String key = join.applicant().key();
    if (holder != null
        ? !holder.applicant.key().equals(key)
        : world.register.seats().stream().anyMatch(seat -> !seat.applicant.key().equals(key))) {
      return new Control.Answer(Verdict.BUSY, "does not have this key at that rank of the parent");
    }
    if (group.isRunning()) {
      return objectionOfRunning(group, join);
    }
    Dispute dispute = disputes.get(terms.group());
    if (dispute != null
        && dispute.sides.contains(terms)
        && dispute.untold.remove(terms.ranks().get(join.applicant().rank()))) {
      return new Control.Answer(Verdict.REFUSED, dispute.reason);
    }
    if (!group.register.seats(Role.APPLICANT).isEmpty()
        && group.register.seats(Role.WITNESS).isEmpty()
        && !terms.equals(group.register.terms)) {
      noteDispute(group, join);
    }
    return null;
  }

  private Control.@Nullable Answer objectionOfRunning(Chapter group, Control.Join join) {
    String path = join.terms().group();
    boolean closedIt = group.succession.hasHeld(join.predecessor());
    if (!closedIt && !orphans.contains(path) && join.terms().equals(group.register.terms)) {
      return null;
    }
    // The worker wants a new group. Members that have only lost their connection to the coordinator
    // keep the old one.
    if (!group.register.isNeeded()
        && (closedIt
            || group.register.seats(Role.MEMBER).stream()
                .noneMatch(member -> isExpected(path, member.rank())))) {
      group.succession.end();
      orphans.remove(path);
      return null;
    }
    return closedIt || orphans.contains(path)
        ? new Control.Answer(
            Verdict.BUSY, "still serves the last group of this name, which not all have closed")
        : new Control.Answer(Verdict.REFUSED, group.admission.difference(join));
  }

  /** The workers that are connected are rejected now. This record lets the rest fail as soon as they connect. */
  private void noteDispute(Chapter group, Control.Join join) {
    Terms usual = requireNonNull(group.register.terms);
    Set<Integer> untold = new HashSet<>(usual.ranks());
    untold.addAll(join.terms().ranks());
    untold.remove(join.terms().ranks().get(join.applicant().rank()));
    group.register.seats(Role.APPLICANT).stream()
        .filter(seat -> seat.rank() < usual.size())
        .forEach(seat -> untold.remove(usual.ranks().get(seat.rank())));
    if (disputes.size() < MAX_GROUPS) {
      disputes.put(
          usual.group(),
          new Dispute(
              List.of(usual, join.terms()),
              group.admission.difference(join),
              untold,
              world.register.nowNs + join.joinTimeoutNs()));
    }
  }

  void review() {
    List.copyOf(groups.values()).forEach(Chapter::review);
  }

  void tick() {
    for (String path : List.copyOf(groups.keySet())) {
      Chapter group = requireNonNull(groups.get(path));
      giveUpIfHopeless(path, group);
      group.tick();
      sweep(path);
    }
    disputes
        .values()
        .removeIf(dispute -> dispute.untold.isEmpty() || dispute.untilNs <= world.register.nowNs);
  }

  /** Fails a forming group that is not elastic if one of its ranks has left the parent, and so will never join. */
  private void giveUpIfHopeless(String path, Chapter group) {
    Terms terms = group.register.terms;
    if (group.isRunning() || terms == null || terms.isElastic()) {
      return;
    }
    for (int rank : group.register.freeRanks()) {
      if (!isExpected(path, rank)) {
        String reason =
            String.format(
                Locale.ROOT,
                "has lost rank %d of the parent, which had not opened this group",
                terms.ranks().get(rank));
        group
            .register
            .seats(Role.APPLICANT)
            .forEach(seat -> group.register.remove(seat, Verdict.ENDED, reason));
        return;
      }
    }
  }

  /** Removes a group that has no workers left, or whose parent has ended and whose members have all disconnected. */
  private void sweep(String path) {
    Chapter group = groups.get(path);
    if (group == null || group.register.hasConnections()) {
      return;
    }
    if (group.isRunning() && orphans.contains(path)) {
      group.succession.end();
    }
    if (!group.isRunning()) {
      groups.remove(path);
      orphans.remove(path);
    }
  }

  /** Whether a group is forming, or is running and may need a new view. */
  boolean areNeeded() {
    return groups.values().stream()
        .map(group -> group.register)
        .anyMatch(
            register ->
                !register.seats(Role.APPLICANT).isEmpty()
                    || (register.isNeeded() && requireNonNull(register.terms).isElastic()));
  }

  Set<String> paths() {
    return Set.copyOf(groups.keySet());
  }
}
