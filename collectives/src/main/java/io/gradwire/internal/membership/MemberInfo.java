package io.gradwire.internal.membership;

import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.RecordCodec;
import io.gradwire.transport.internal.Site;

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
public record MemberInfo(int rank, long incarnation, HostPort address, String site, String key)
    implements RecordCodec.Validated {
  /** Creates a worker's description of itself. The coordinator adds the key. */
  public MemberInfo(int rank, long incarnation, HostPort address, String site) {
    this(rank, incarnation, address, site, "");
  }

  public MemberInfo withAddress(HostPort other) {
    return new MemberInfo(rank, incarnation, other, site, key);
  }

  MemberInfo withRank(int other) {
    return new MemberInfo(other, incarnation, address, site, key);
  }

  MemberInfo withKey(String other) {
    return new MemberInfo(rank, incarnation, address, site, other);
  }

  @Override
  public void validate() {
    if (!address.isWellFormed()
        || !Site.isValidName(site)
        || rank < WorkerSettings.ANY_RANK
        || rank >= WorkerSettings.MAX_SIZE) {
      throw new MalformedMessageException("sent a malformed rank, address or site");
    }
  }

  @Override
  public String toString() {
    return (rank == WorkerSettings.ANY_RANK ? "a worker" : "rank " + rank) + " (" + address + ")";
  }
}
