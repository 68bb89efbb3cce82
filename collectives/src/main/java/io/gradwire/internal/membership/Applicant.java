package io.gradwire.internal.membership;

import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.netty.buffer.ByteBuf;

/**
 * A worker as the coordinator knows it.
 *
 * @param incarnation a random number that tells this worker from earlier ones of its rank, and from
 *     itself before an eviction
 * @param address where its peers dial it
 */
public record Applicant(int rank, long incarnation, Endpoint address) {
  Applicant at(Endpoint other) {
    return new Applicant(rank, incarnation, other);
  }

  void write(ByteBuf out) {
    out.writeIntLE(rank).writeLongLE(incarnation).writeIntLE(address.port());
    Fields.writeText(out, address.host());
  }

  static Applicant read(Fields in) {
    int rank = in.i32();
    long incarnation = in.i64();
    int port = in.i32();
    Endpoint address = new Endpoint(in.text(), port);
    if (!address.isWellFormed() || rank < Settings.ANY_RANK || rank >= Settings.MAX_SIZE) {
      throw new MalformedException("sent a malformed rank or address");
    }
    return new Applicant(rank, incarnation, address);
  }

  @Override
  public String toString() {
    return (rank == Settings.ANY_RANK ? "a worker" : "rank " + rank) + " (" + address + ")";
  }
}
