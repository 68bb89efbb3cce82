package io.gradwire.internal.membership;

import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;
import java.util.function.Supplier;

/**
 * A worker's identity and address, as the coordinator records it and announces it in views.
 *
 * @param incarnation a random number that distinguishes this worker from earlier ones of its rank,
 *     and from itself before an eviction
 * @param address where its peers dial it
 * @param site the name of its site, or empty if it is a site by itself
 * @param key the key fingerprint with which it authenticated to the coordinator, or empty without
 *     TLS
 */
public record MemberInfo(int rank, long incarnation, HostPort address, String site, String key) {
  /** Creates a worker's description of itself. The coordinator adds the key. */
  public MemberInfo(int rank, long incarnation, HostPort address, String site) {
    this(rank, incarnation, address, site, "");
  }

  MemberInfo withAddress(HostPort other) {
    return new MemberInfo(rank, incarnation, other, site, key);
  }

  MemberInfo withRank(int other) {
    return new MemberInfo(other, incarnation, address, site, key);
  }

  MemberInfo withKey(String other) {
    return new MemberInfo(rank, incarnation, address, site, other);
  }

  void write(ByteBuf out) {
    writeWithoutKey(out);
    WireReader.writeText(out, key);
  }

  void writeWithoutKey(ByteBuf out) {
    writeWithoutSiteAndKey(out);
    WireReader.writeText(out, site);
  }

  void writeWithoutSiteAndKey(ByteBuf out) {
    out.writeIntLE(rank).writeLongLE(incarnation).writeIntLE(address.port());
    WireReader.writeText(out, address.host());
  }

  static MemberInfo read(WireReader in) {
    return read(in, in::readText).withKey(in.readText());
  }

  /** Reads what {@link #writeWithoutSiteAndKey} wrote, and takes the site from {@code sites}. */
  static MemberInfo read(WireReader in, Supplier<String> sites) {
    int rank = in.readInt();
    long incarnation = in.readLong();
    int port = in.readInt();
    HostPort address = new HostPort(in.readText(), port);
    String site = sites.get();
    if (!address.isWellFormed()
        || !WorkerSettings.isValidSiteName(site)
        || rank < WorkerSettings.ANY_RANK
        || rank >= WorkerSettings.MAX_SIZE) {
      throw new MalformedMessageException("sent a malformed rank, address or site");
    }
    return new MemberInfo(rank, incarnation, address, site);
  }

  @Override
  public String toString() {
    return (rank == WorkerSettings.ANY_RANK ? "a worker" : "rank " + rank) + " (" + address + ")";
  }
}
