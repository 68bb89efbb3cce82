package io.gradwire.internal.exchange;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/**
 * The members that take part in one attempt at a round, and the sites that they are in. A member is
 * identified by its index in the view, and sites are numbered in the order of their first members.
 */
public final class GroupTopology {
  private final int self;
  private final List<Integer> ranks;
  private final int[] siteOf;
  private final List<List<Integer>> sites = new ArrayList<>();

  /**
   * A member with an empty site name forms a site of its own. So does every member if all have the
   * same name, since no link is then slower than another.
   */
  public GroupTopology(int self, List<Integer> ranks, List<String> siteNames) {
    this.self = self;
    this.ranks = ranks;
    siteOf = new int[ranks.size()];
    boolean singleSite = siteNames.stream().distinct().count() == 1;
    for (int member = 0; member < siteOf.length; member++) {
      String name = siteNames.get(member);
      int first = singleSite || name.isEmpty() ? member : siteNames.indexOf(name);
      if (first == member) {
        siteOf[member] = sites.size();
        sites.add(new ArrayList<>());
      } else {
        siteOf[member] = siteOf[first];
      }
      sites.get(siteOf[member]).add(member);
    }
  }

  /** Returns a topology without sites, as seen by the first member. */
  static GroupTopology flat(List<Integer> ranks) {
    return new GroupTopology(0, ranks, Collections.nCopies(ranks.size(), ""));
  }

  public int self() {
    return self;
  }

  public int memberCount() {
    return ranks.size();
  }

  public int rank(int member) {
    return ranks.get(member);
  }

  public int siteCount() {
    return sites.size();
  }

  /** Whether some members have faster links to each other than to the rest. */
  public boolean hasSites() {
    return siteCount() < memberCount();
  }

  int siteOf(int member) {
    return siteOf[member];
  }

  List<Integer> membersOf(int site) {
    return sites.get(site);
  }
}
