package io.gradwire.internal.membership;

import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.netty.buffer.ByteBuf;
import java.util.List;
import java.util.Locale;

/**
 * The settings on which all workers of a group must agree.
 * @param group the names from the world down to a sub-group, joined by slashes; empty for the world
 * @param ranks for each rank of a sub-group, the worker's rank in the parent
 */
public record Terms(int size, int minMembers, String group, List<Integer> ranks) {
  static final char SEPARATOR = '/';

  /** How deeply sub-groups may be nested. */
  private static final int MAX_DEPTH = 8;

  private static final String NAME = "[\\w.-]{1,64}";

  public Terms {
    ranks = List.copyOf(ranks);
  }

  /** Creates the world's config. */
  public Terms(int size, int minMembers) {
    this(size, minMembers, "", List.of());
  }

  /**
   * Returns the config of a sub-group, which may lose as many members as this group may.
   * @throws IllegalArgumentException if the name or the list is malformed
   */
  public Terms subgroup(String name, List<Integer> listed) {
    if (!name.matches(NAME)) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "a group is named \"%.80s\"; use 1 to 64 letters, digits, dots, hyphens and"
                  + " underscores",
              name));
    }
    String path = isSubgroup() ? group + SEPARATOR + name : name;
    if (!isPath(path)) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "group \"%s\" is nested more than %d deep; open it on a group nearer the world",
              path,
              MAX_DEPTH));
    }
    if (!areRanks(listed, size)) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "group \"%s\" has the ranks %s; list one or more from 0 to %d, each once",
              path,
              listed,
              size - 1));
    }
    return new Terms(listed.size(), Math.max(1, listed.size() - (size - minMembers)), path, listed);
  }

  private static boolean isPath(String path) {
    return path.matches(
        String.format(Locale.ROOT, "%s(%s%s){0,%d}", NAME, SEPARATOR, NAME, MAX_DEPTH - 1));
  }

  private static boolean areRanks(List<Integer> listed, int limit) {
    return !listed.isEmpty()
        && listed.stream()
                .filter(rank -> rank != null && rank >= 0 && rank < limit)
                .distinct()
                .count()
            == listed.size();
  }

  /** Whether the group continues after losing a member. */
  public boolean isElastic() {
    return minMembers < size;
  }

  public boolean isSubgroup() {
    return !group.isEmpty();
  }

  String parent() {
    return group.substring(0, Math.max(0, group.lastIndexOf(SEPARATOR)));
  }

  /** Returns the prefix that names this group in messages. Empty for the world. */
  public String heading() {
    return isSubgroup()
        ? String.format(Locale.ROOT, "group \"%s\" of ranks %s: ", group, ranks)
        : "";
  }

  /** Returns the coordinator's reason for rejecting a worker that comes after the group has ended. */
  String ended() {
    return isSubgroup() ? "has seen every member leave this group" : "serves a job that has ended";
  }

  /** Describes how this config, which is the given worker's, differs from that of {@code whom}. */
  String difference(Applicant applicant, Terms usual, String whom) {
    boolean sized = size != usual.size;
    return String.format(
        Locale.ROOT,
        "%s has %s %d but %s has %d; set the same one on all ranks",
        applicant,
        sized ? "WORLD_SIZE" : "GRADWIRE_MIN_MEMBERS",
        sized ? size : minMembers,
        whom,
        sized ? usual.size : usual.minMembers);
  }

  /** Describes how two workers' rank lists for one sub-group differ. It names the workers by their ranks in the parent. */
  String otherList(Applicant applicant, Terms usual, Applicant other) {
    return String.format(
        Locale.ROOT,
        "rank %d lists %s but rank %d lists %s; pass the same list, in the same order, on all"
            + " of them, and give each group its own name",
        ranks.get(applicant.rank()),
        ranks,
        usual.ranks.get(Math.min(other.rank(), usual.size - 1)),
        usual.ranks);
  }

  /** Writes the world's config. See {@link #writeSubgroup} for a sub-group's. */
  void write(ByteBuf out) {
    out.writeIntLE(size).writeIntLE(minMembers);
  }

  static Terms read(Fields in) {
    return checked(new Terms(in.i32(), in.i32()));
  }

  void writeSubgroup(ByteBuf out) {
    Fields.writeText(out, group);
    Fields.writeList(out, ranks, out::writeIntLE);
    out.writeIntLE(minMembers);
  }

  static Terms readSubgroup(Fields in) {
    String group = in.text();
    List<Integer> ranks = in.list(in::i32);
    if (!isPath(group) || !areRanks(ranks, Settings.MAX_SIZE)) {
      throw new MalformedException("sent a malformed group");
    }
    return checked(new Terms(ranks.size(), in.i32(), group, ranks));
  }

  private static Terms checked(Terms terms) {
    if (terms.minMembers < 1 || terms.minMembers > terms.size || terms.size > Settings.MAX_SIZE) {
      throw new MalformedException("sent an impossible world size");
    }
    return terms;
  }
}
