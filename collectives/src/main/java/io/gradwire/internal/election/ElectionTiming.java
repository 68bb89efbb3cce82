package io.gradwire.internal.election;

/**
 * The times of elections, which follow the peer timeout.
 *
 * @param heartbeatNs the time between a leader's heartbeats, and the least time for one election
 * @param silenceNs after this long, a silent leader is replaced and a silent voter is removed
 */
record ElectionTiming(long heartbeatNs, long silenceNs) {
  private static final long SECOND_NS = 1_000_000_000;
  private static final int MIN_SILENT_HEARTBEATS = 3;

  /** A new coordinator should be there when the members give up on the old one's worker. */
  static ElectionTiming of(long peerTimeoutNs) {
    long heartbeatNs = Math.min(SECOND_NS, peerTimeoutNs / 4);
    return new ElectionTiming(
        heartbeatNs, Math.max(MIN_SILENT_HEARTBEATS * heartbeatNs, peerTimeoutNs / 2));
  }

  /** How long an election may take before a node says that there is no coordinator. */
  long electionNs() {
    return MIN_SILENT_HEARTBEATS * heartbeatNs;
  }
}
