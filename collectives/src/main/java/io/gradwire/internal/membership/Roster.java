package io.gradwire.internal.membership;

import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.netty.buffer.ByteBuf;
import java.util.Comparator;
import java.util.List;
import java.util.function.BiConsumer;
import java.util.function.Supplier;

/** A view as the coordinator issues it: its number, and the identity and address of each member. Members are in the order of their admission. */
public record Roster(int view, List<Applicant> members) {
  public Roster {
    members = List.copyOf(members);
  }

  /** Returns the longest-standing member, which is the leader and the donor for joiners. */
  public Applicant host() {
    return members.get(0);
  }

  public List<Applicant> byRank() {
    return members.stream().sorted(Comparator.comparingInt(Applicant::rank)).toList();
  }

  public List<Integer> ranks() {
    return members.stream().map(Applicant::rank).sorted().toList();
  }

  public boolean holds(long incarnation) {
    return members.stream().anyMatch(member -> member.incarnation() == incarnation);
  }

  void write(ByteBuf out) {
    write(out, Applicant::write);
  }

  void write(ByteBuf out, BiConsumer<Applicant, ByteBuf> writer) {
    Fields.writeList(out.writeIntLE(view), members, member -> writer.accept(member, out));
  }

  static Roster read(Fields in) {
    return read(in, () -> Applicant.read(in));
  }

  static Roster read(Fields in, Supplier<Applicant> reader) {
    Roster roster = new Roster(in.i32(), in.list(reader));
    long ranks =
        roster.members.stream().map(Applicant::rank).filter(rank -> rank >= 0).distinct().count();
    long incarnations = roster.members.stream().map(Applicant::incarnation).distinct().count();
    if (roster.view < 1 || Math.min(ranks, incarnations) != roster.members.size()) {
      throw new MalformedException("sent a malformed view");
    }
    return roster;
  }
}
