package io.gradwire.internal.membership;

import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.netty.buffer.ByteBuf;
import java.util.function.Supplier;

/**
 * A worker as the coordinator knows it.
 *
 * @param incarnation a random number that tells this worker from earlier ones of its rank, and from
 *     itself before an eviction
 * @param address where its peers dial it
 * @param site the name of its site, or empty if it is one by itself
 */
public record Applicant(int rank, long incarnation, Endpoint address, String site) {
  Applicant at(Endpoint other) {
    return new Applicant(rank, incarnation, other, site);
  }

  void write(ByteBuf out) {
    writePlace(out);
    Fields.writeText(out, site);
  }

  /** Writes all but the site. */
  void writePlace(ByteBuf out) {
    out.writeIntLE(rank).writeLongLE(incarnation).writeIntLE(address.port());
    Fields.writeText(out, address.host());
  }

  static Applicant read(Fields in) {
    return read(in, in::text);
  }

  /** Reads what {@link #writePlace} wrote, and then takes the next of the sites. */
  static Applicant read(Fields in, Supplier<String> sites) {
    int rank = in.i32();
    long incarnation = in.i64();
    int port = in.i32();
    Endpoint address = new Endpoint(in.text(), port);
    String site = sites.get();
    if (!address.isWellFormed()
        || !Settings.isSite(site)
        || rank < Settings.ANY_RANK
        || rank >= Settings.MAX_SIZE) {
      throw new MalformedException("sent a malformed rank, address or site");
    }
    return new Applicant(rank, incarnation, address, site);
  }

  @Override
  public String toString() {
    return (rank == Settings.ANY_RANK ? "a worker" : "rank " + rank) + " (" + address + ")";
  }
}
