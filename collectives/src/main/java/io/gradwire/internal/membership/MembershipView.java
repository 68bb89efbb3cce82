package io.gradwire.internal.membership;

import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.RecordCodec;
import java.util.Comparator;
import java.util.List;

/**
 * A view as the coordinator issues it: its number, and the identity and address of each member.
 * Members are in the order of their admission.
 */
public record MembershipView(int number, List<MemberInfo> members)
    implements RecordCodec.Validated {
  public MembershipView {
    members = List.copyOf(members);
  }

  /** Returns the longest-standing member, which is the leader and the donor for joiners. */
  public MemberInfo oldestMember() {
    return members.get(0);
  }

  public List<MemberInfo> byRank() {
    return members.stream().sorted(Comparator.comparingInt(MemberInfo::rank)).toList();
  }

  public List<Integer> ranks() {
    return members.stream().map(MemberInfo::rank).sorted().toList();
  }

  public boolean contains(long incarnation) {
    return members.stream().anyMatch(member -> member.incarnation() == incarnation);
  }

  @Override
  public void validate() {
    long ranks = ranks().stream().filter(rank -> rank >= 0).distinct().count();
    long incarnations = members.stream().map(MemberInfo::incarnation).distinct().count();
    if (number < 1 || Math.min(ranks, incarnations) != members.size()) {
      throw new MalformedMessageException("sent a malformed view");
    }
  }
}
