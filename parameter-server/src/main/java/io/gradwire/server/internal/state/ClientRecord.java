package io.gradwire.server.internal.state;

import io.gradwire.internal.wire.WireReader;
import io.gradwire.server.internal.wire.ServerWireFields;
import io.netty.buffer.ByteBuf;

/**
 * One client's row in the {@link ClientTable}. After changing a field, call {@link
 * ClientTable#markChanged} so that the change is journalled.
 */
public final class ClientRecord {
  /** A client's membership status. The ordinals are stored, so keep the order. */
  public enum MemberStatus {
    /** Not a member; nobody waits for the client. */
    NON_MEMBER,
    /** A member that has not passed the start barrier yet. */
    REGISTERED,
    ACTIVE
  }

  public final long id;
  public final int rank;
  MemberStatus status = MemberStatus.NON_MEMBER;

  /** Whether the client was in the start barrier that began the job. */
  public boolean initialMember;

  /** Whether the client has been in no round since it registered. */
  public boolean newcomer;

  /** Under sync, the next round that the client may push in. Otherwise, its number of pushes. */
  public long clock;

  /**
   * The serial of the client's last applied push. The next four fields hold what is needed to
   * answer that push again.
   */
  public long serial;

  public long version;

  /** The number of the round summary that lists the push, or 0. */
  public long summaryNumber;

  /** The push's staleness, or -1 if it was left out. */
  public long staleness;

  public int lead;

  /** Whether the client has a connection. This is not saved. */
  public boolean connected;

  ClientRecord(long id, int rank) {
    this.id = id;
    this.rank = rank;
  }

  public MemberStatus status() {
    return status;
  }

  public boolean isMember() {
    return status != MemberStatus.NON_MEMBER;
  }

  void write(ByteBuf out) {
    ServerWireFields.writeEnum(out.writeLongLE(id).writeIntLE(rank), status)
        .writeBoolean(initialMember)
        .writeBoolean(newcomer);
    out.writeLongLE(clock)
        .writeLongLE(serial)
        .writeLongLE(version)
        .writeLongLE(summaryNumber)
        .writeLongLE(staleness)
        .writeIntLE(lead);
  }

  static ClientRecord read(WireReader in) {
    ClientRecord row = new ClientRecord(in.readLong(), in.readInt());
    row.status = in.readOrdinal(MemberStatus.values());
    row.initialMember = in.readBoolean();
    row.newcomer = in.readBoolean();
    row.clock = in.readLong();
    row.serial = in.readLong();
    row.version = in.readLong();
    row.summaryNumber = in.readLong();
    row.staleness = in.readLong();
    row.lead = in.readInt();
    return row;
  }
}
