package io.gradwire.internal.mesh;

import io.gradwire.internal.membership.MemberInfo;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.trust.ExpectedPeer;

/**
 * Decides for one end of a {@link ReliableLink} when to dial, whether directly or through a relay,
 * and when to give up.
 *
 * <p>The higher rank dials first. If no connection results, the lower rank dials too, and then
 * tries the relays. While they use a relay, both retry a direct connection now and then.
 */
final class DialPolicy {
  private static final long MS = 1_000_000;
  private static final long HEAD_START_NS = 500 * MS;
  private static final long RELAY_DELAY_NS = 1000 * MS;
  private static final long FIRST_RETRY_NS = 2000 * MS;
  private static final long LONGEST_RETRY_NS = 60_000 * MS;

  /**
   * How long a worker whose connections all broke at once gets to reconnect, plus a few round
   * trips.
   */
  private static final long RECONNECT_GRACE_NS = 200 * MS;

  private static final int ROUND_TRIPS_TO_RECONNECT = 6;

  /** Assumed until the first connection, since a refusal may come from a far peer's NAT. */
  private static final long UNMEASURED_ROUND_TRIP_NS = 150 * MS;

  /**
   * The grace period for a worker that cannot be dialled, so that no refused dial can show its
   * death.
   */
  private static final long UNDIALABLE_GRACE_NS = 3000 * MS;

  /**
   * The time allowed for the first connection, on top of two peer timeouts: the peer may learn of
   * us late, and then has to dial.
   */
  private static final long FIRST_CONNECTION_NS = 5000 * MS;

  /** How long a peer that has refused the first dial gets to connect from its side. */
  private static final long REVERSE_DIAL_NS = 10_000 * MS;

  final DialAttempts direct;
  final DialAttempts relayed;
  private final ProtocolEnvironment environment;
  private final long timeoutNs;
  private final boolean isHigherRank;
  private boolean everLinked;
  private boolean onRelay;
  private long wantedSinceNs;
  private long suspectSinceNs;
  private long giveUpAtNs;
  private long retryAtNs;
  private long retryPauseNs;

  DialPolicy(
      ReliableLink owner,
      MemberInfo self,
      MemberInfo peer,
      boolean isHigherRank,
      ProtocolEnvironment environment,
      long timeoutNs) {
    this.environment = environment;
    this.timeoutNs = timeoutNs;
    this.isHigherRank = isHigherRank;
    byte[] hello = new PeerHello(!isHigherRank, self.incarnation(), peer.incarnation()).encode();
    direct =
        new DialAttempts(
            owner,
            environment.newReconnector(
                listener ->
                    environment.dial(
                        peer.address(), ExpectedPeer.worker(peer.key()), hello, listener)));
    relayed =
        new DialAttempts(
            owner,
            environment.newReconnector(
                listener ->
                    environment.dialThroughRelay(peer.key(), peer.incarnation(), hello, listener)));
    wantedSinceNs = environment.nowNs();
    suspectSinceNs = wantedSinceNs;
    giveUpAtNs = wantedSinceNs + 2 * timeoutNs + FIRST_CONNECTION_NS;
  }

  /** Whether the link has ever been up. */
  boolean hasEverLinked() {
    return everLinked;
  }

  /** Call it periodically while the link is healthy. */
  void tickWhileUp() {
    long nowNs = environment.nowNs();
    wantedSinceNs = nowNs;
    if (onRelay && nowNs >= retryAtNs && direct.dialIfDue(nowNs)) {
      retryPauseNs = Math.min(LONGEST_RETRY_NS, 2 * retryPauseNs);
      retryAtNs = nowNs + retryPauseNs;
    }
  }

  /** Call it periodically while a new connection is needed. */
  void tickWhileDown(boolean suspect) {
    long nowNs = environment.nowNs();
    long waitedNs = nowNs - wantedSinceNs;
    if (!isHigherRank
        && environment.hasRelays()
        && (onRelay || waitedNs >= Math.min(RELAY_DELAY_NS, timeoutNs / 4))) {
      relayed.dialIfDue(nowNs);
    }
    if (isHigherRank || everLinked || suspect || waitedNs >= HEAD_START_NS) {
      direct.dialIfDue(nowNs);
    }
  }

  /** Whether to give up a link that is down. See {@link ReliableLink#tick} for the parameters. */
  boolean shouldGiveUp(boolean absent, boolean coordinatorDown, long roundTripNs) {
    long nowNs = environment.nowNs();
    boolean undialable = everLinked && (onRelay || (isHigherRank && !direct.hasEverSucceeded()));
    if (!(undialable ? absent : direct.wasRefused() && (absent || coordinatorDown))) {
      suspectSinceNs = nowNs;
    }
    // The assumed round trips take at most half of the peer timeout.
    long assumedNs = Math.min(UNMEASURED_ROUND_TRIP_NS, timeoutNs / 2 / ROUND_TRIPS_TO_RECONNECT);
    long tripNs = everLinked ? roundTripNs : assumedNs;
    long reconnectNs = direct.hasEverSucceeded() ? 0 : ROUND_TRIPS_TO_RECONNECT * tripNs;
    long graceNs =
        undialable
            ? UNDIALABLE_GRACE_NS
            : Math.min(UNDIALABLE_GRACE_NS, RECONNECT_GRACE_NS + reconnectNs);
    return nowNs >= giveUpAtNs || nowNs - suspectSinceNs >= graceNs;
  }

  /**
   * Called when this end has adopted a connection. The higher rank's direct dial continues, because
   * the other end will adopt it if it arrives. So does any direct dial while the link is relayed.
   */
  void onAdopted(LinkConnection linkConnection, boolean throughRelay) {
    direct.onLinked(linkConnection);
    relayed.onLinked(linkConnection);
    relayed.cancel();
    if (!isHigherRank && !throughRelay) {
      direct.cancel();
    }
    onRelay = throughRelay;
    retryPauseNs = FIRST_RETRY_NS;
    retryAtNs = environment.nowNs() + retryPauseNs;
  }

  void onResumed() {
    everLinked = true;
  }

  void onBroken() {
    long nowNs = environment.nowNs();
    suspectSinceNs = nowNs;
    giveUpAtNs = nowNs + timeoutNs;
    direct.cancelIfStartedBy(nowNs - timeoutNs / 2);
  }

  void onDialFailed(LinkConnection linkConnection, CloseReason closeReason, String reason) {
    long nowNs = environment.nowNs();
    (direct.isCurrent(linkConnection) ? direct : relayed).onFailed(closeReason, reason);
    if (!everLinked
        && (closeReason == CloseReason.REFUSED || closeReason == CloseReason.INCOMPATIBLE)
        && isHigherRank) {
      long reverseDialNs = Math.min(REVERSE_DIAL_NS, timeoutNs + FIRST_RETRY_NS);
      giveUpAtNs = Math.min(giveUpAtNs, nowNs + reverseDialNs);
    }
  }

  /** Returns why there has never been a connection, as a phrase that follows the peer's name. */
  String failure() {
    String first = direct.failure().isEmpty() ? "did not connect in time" : direct.failure();
    return relayed.failure().isEmpty() ? first : first + ", and " + relayed.failure();
  }

  void cancelDials() {
    direct.cancel();
    relayed.cancel();
  }
}
