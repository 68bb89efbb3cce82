package io.gradwire.server.internal.state;

import io.gradwire.internal.wire.Fields;
import io.gradwire.server.internal.wire.Codes;
import io.netty.buffer.ByteBuf;

/** What a server remembers of one client. Whoever changes it tells the {@link Roll}. */
public final class Row {
  /** A standing's place in this list is its code. */
  public enum Standing {
    /** Nobody waits for it. */
    OUT,
    /** A member that has yet to be through a muster. */
    ENTERED,
    AT_WORK
  }

  public final long id;
  public final int rank;
  Standing standing = Standing.OUT;

  /** Whether its muster started the work. */
  public boolean founder;

  /** Whether it has been in no round since it entered. */
  public boolean newcomer;

  /** Under sync the next round that it may push in, and otherwise its count of pushes. */
  public long clock;

  /** Of its last push that was applied. The next four are what the answer to that one needs. */
  public long serial;

  public long version;

  /** The number of the verdict that it is in, or 0. */
  public long verdict;

  /** -1 if it was left out. */
  public long staleness;

  public int lead;

  /** Whether it has a connection. This is not saved. */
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
