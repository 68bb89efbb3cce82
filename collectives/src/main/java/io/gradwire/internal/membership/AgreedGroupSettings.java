package io.gradwire.internal.membership;

import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.RecordCodec;
import java.util.List;
import java.util.Locale;

/**
 * The settings on which all workers of a group must agree.
 *
 * @param path the names from the world down to a sub-group, joined by slashes; empty for the world
 * @param ranks for each rank of a sub-group, the worker's rank in the parent
 */
public record AgreedGroupSettings(int size, int minMembers, String path, List<Integer> ranks)
    implements RecordCodec.Validated {
  static final char SEPARATOR = '/';

  /** How deeply sub-groups may be nested. */
  private static final int MAX_DEPTH = 8;

  private static final String NAME = "[\\w.-]{1,64}";

  public AgreedGroupSettings {
    ranks = List.copyOf(ranks);
  }

  /** Creates the world's config. */
  public AgreedGroupSettings(int size, int minMembers) {
    this(size, minMembers, "", List.of());
  }

  /**
   * Returns the config of a sub-group, which may lose as many members as this group may.
   *
   * @throws IllegalArgumentException if the name or the list is malformed
   */
  public AgreedGroupSettings subgroup(String name, List<Integer> parentRanks) {
    if (!name.matches(NAME)) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "a group is named \"%.80s\"; use 1 to 64 letters, digits, dots, hyphens and"
                  + " underscores",
              name));
    }
    String childPath = isSubgroup() ? path + SEPARATOR + name : name;
    if (!isValidPath(childPath)) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "group \"%s\" is nested more than %d deep; open it on a group nearer the world",
              childPath,
              MAX_DEPTH));
    }
    if (!areValidRanks(parentRanks, size)) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "group \"%s\" has the ranks %s; list one or more from 0 to %d, each once",
              childPath,
              parentRanks,
              size - 1));
    }
    return new AgreedGroupSettings(
        parentRanks.size(),
        Math.max(1, parentRanks.size() - (size - minMembers)),
        childPath,
        parentRanks);
  }

  public AgreedGroupSettings withMinMembers(int members) {
    return new AgreedGroupSettings(size, members, path, ranks);
  }

  private static boolean isValidPath(String path) {
    return path.matches(
        String.format(Locale.ROOT, "%s(%s%s){0,%d}", NAME, SEPARATOR, NAME, MAX_DEPTH - 1));
  }

  private static boolean areValidRanks(List<Integer> parentRanks, int limit) {
    return !parentRanks.isEmpty()
        && parentRanks.stream()
                .filter(rank -> rank != null && rank >= 0 && rank < limit)
                .distinct()
                .count()
            == parentRanks.size();
  }

  /** Whether the group continues after losing a member. */
  public boolean isElastic() {
    return minMembers < size;
  }

  public boolean isSubgroup() {
    return !path.isEmpty();
  }

  String parentPath() {
    return path.substring(0, Math.max(0, path.lastIndexOf(SEPARATOR)));
  }

  /** Returns the prefix that names this group in messages. Empty for the world. */
  public String errorPrefix() {
    return isSubgroup()
        ? String.format(Locale.ROOT, "group \"%s\" of ranks %s: ", path, ranks)
        : "";
  }

  /**
   * Returns the coordinator's reason for rejecting a worker that comes after the group has ended.
   */
  String endedReason() {
    return isSubgroup() ? "has seen every member leave this group" : "serves a job that has ended";
  }

  /**
   * Describes how this config, which is the given worker's, differs from that of {@code
   * expectedBy}.
   */
  String describeMismatch(MemberInfo memberInfo, AgreedGroupSettings expected, String expectedBy) {
    boolean sizeDiffers = size != expected.size;
    return String.format(
        Locale.ROOT,
        "%s has %s %d but %s has %d; set the same one on all ranks",
        memberInfo,
        sizeDiffers ? "WORLD_SIZE" : "GRADWIRE_MIN_MEMBERS",
        sizeDiffers ? size : minMembers,
        expectedBy,
        sizeDiffers ? expected.size : expected.minMembers);
  }

  /**
   * Describes how two workers' rank lists for one sub-group differ. It names the workers by their
   * ranks in the parent.
   */
  String describeRankListMismatch(
      MemberInfo memberInfo, AgreedGroupSettings expected, MemberInfo other) {
    return String.format(
        Locale.ROOT,
        "rank %d lists %s but rank %d lists %s; pass the same list, in the same order, on all"
            + " of them, and give each group its own name",
        ranks.get(memberInfo.rank()),
        ranks,
        expected.ranks.get(Math.min(other.rank(), expected.size - 1)),
        expected.ranks);
  }

  @Override
  public void validate() {
    if (isSubgroup()
        ? !isValidPath(path)
            || !areValidRanks(ranks, WorkerSettings.MAX_SIZE)
            || ranks.size() != size
        : !ranks.isEmpty()) {
      throw new MalformedMessageException("sent a malformed group");
    }
    if (minMembers < 1 || minMembers > size || size > WorkerSettings.MAX_SIZE) {
      throw new MalformedMessageException("sent an impossible world size");
    }
  }
}
