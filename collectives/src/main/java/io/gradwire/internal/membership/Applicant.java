package io.gradwire.internal.membership;

import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.netty.buffer.ByteBuf;
import java.util.function.Supplier;

/**
 * A worker's identity and address, as the coordinator records it and announces it in views.
 * @param incarnation a random number that distinguishes this worker from earlier ones of its rank, and from itself before an eviction
 * @param address where its peers dial it
 * @param site the name of its site, or empty if it is a site by itself
 * @param key the key fingerprint with which it authenticated to the coordinator, or empty without TLS
 */
public record Applicant(int rank, long incarnation, Endpoint address, String site, String key) {
  /** Creates a worker's description of itself. The coordinator adds the key. */
  public Applicant(int rank, long incarnation, Endpoint address, String site) {
    this(rank, incarnation, address, site, "");
  }

  Applicant at(Endpoint other) {
    return new Applicant(rank, incarnation, other, site, key);
  }

  Applicant withRank(int other) {
    return new Applicant(other, incarnation, address, site, key);
  }

  Applicant withKey(String other) {
    return new Applicant(rank, incarnation, address, site, other);
  }

  void write(ByteBuf out) {
    writeKeyless(out);
    Fields.writeText(out, key);
  }

  void writeKeyless(ByteBuf out) {
    writePlace(out);
    Fields.writeText(out, site);
  }

  void writePlace(ByteBuf out) {
    out.writeIntLE(rank).writeLongLE(incarnation).writeIntLE(address.port());
    Fields.writeText(out, address.host());
  }

  static Applicant read(Fields in) {
    return read(in, in::text).withKey(in.text());
  }

  /** Reads what {@link #writePlace} wrote, and takes the site from {@code sites}. */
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
