package io.gradwire.internal.membership;

import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;
import java.util.Comparator;
import java.util.List;
import java.util.function.BiConsumer;
import java.util.function.Supplier;

/**
 * A view as the coordinator issues it: its number, and the identity and address of each member.
 * Members are in the order of their admission.
 */
public record MembershipView(int number, List<MemberInfo> members) {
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

  void write(ByteBuf out) {
    write(out, MemberInfo::write);
  }

  void write(ByteBuf out, BiConsumer<MemberInfo, ByteBuf> writer) {
    WireReader.writeList(out.writeIntLE(number), members, member -> writer.accept(member, out));
  }

  static MembershipView read(WireReader in) {
    return read(in, () -> MemberInfo.read(in));
  }

  static MembershipView read(WireReader in, Supplier<MemberInfo> reader) {
    MembershipView membershipView = new MembershipView(in.readInt(), in.readList(reader));
    long ranks =
        membershipView.members.stream()
            .map(MemberInfo::rank)
            .filter(rank -> rank >= 0)
            .distinct()
            .count();
    long incarnations =
        membershipView.members.stream().map(MemberInfo::incarnation).distinct().count();
    if (membershipView.number < 1
        || Math.min(ranks, incarnations) != membershipView.members.size()) {
      throw new MalformedMessageException("sent a malformed view");
    }
    return membershipView;
  }
}
