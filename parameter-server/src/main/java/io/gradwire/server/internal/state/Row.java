package io.gradwire.server.internal.state;

import io.gradwire.internal.wire.Fields;
import io.gradwire.server.internal.wire.Codes;
import io.netty.buffer.ByteBuf;

/** One client's row in the {@link Roll}. After changing a field, call {@link Roll#changed} so that the change is journalled. */
public final class Row {
  /** A client's membership status. The ordinals are stored, so keep the order. */
  public enum Standing {
    /** Not a member; nobody waits for the client. */
    OUT,
    /** A member that has not passed the start barrier yet. */
    ENTERED,
    AT_WORK
  }

  public final long id;
  public final int rank;
  Standing standing = Standing.OUT;

  /** Whether the client was in the start barrier that began the job. */
  public boolean founder;

  /** Whether the client has been in no round since it registered. */
  public boolean newcomer;

  /** Under sync, the next round that the client may push in. Otherwise, its number of pushes. */
  public long clock;

  /** The serial of the client's last applied push. The next four fields hold what is needed to answer that push again. */
  public long serial;

  public long version;

  /** The number of the round summary that lists the push, or 0. */
  public long verdict;

  /** The push's staleness, or -1 if it was left out. */
  public long staleness;

  public int lead;

  /** Whether the client has a connection. This is not saved. */
  public boolean present;

  Row(long id, int rank) {
    this.id = id;
    this.rank = rank;
  }

  public Standing standing() {
    return standing;
  }

  public boolean isMember() {
    return standing != Standing.OUT;
  }

  void write(ByteBuf out) {
    Codes.write(out.writeLongLE(id).writeIntLE(rank), standing)
        .writeBoolean(founder)
        .writeBoolean(newcomer);
    out.writeLongLE(clock)
        .writeLongLE(serial)
        .writeLongLE(version)
        .writeLongLE(verdict)
        .writeLongLE(staleness)
        .writeIntLE(lead);
  }

  static Row read(Fields in) {
    Row row = new Row(in.i64(), in.i32());
    row.standing = in.oneOf(Standing.values());
    row.founder = in.flag();
    row.newcomer = in.flag();
    row.clock = in.i64();
    row.serial = in.i64();
    row.version = in.i64();
    row.verdict = in.i64();
    row.staleness = in.i64();
    row.lead = in.i32();
    return row;
  }
}
