package io.gradwire.internal.mesh;

import io.gradwire.internal.membership.Applicant;
import io.gradwire.internal.wire.Network;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.trust.Party;

/**
 * Decides for one end of a {@link Tether} when to dial, whether directly or through a relay, and when to give up.
 * <p>The higher rank dials first. If no connection results, the lower rank dials too, and then tries the relays. While they use a relay, both retry a direct connection now and then.
 */
final class Approach {
  private static final long MS = 1_000_000;
  private static final long HEAD_START_NS = 500 * MS;
  private static final long BEFORE_RELAY_NS = 1000 * MS;
  private static final long FIRST_RETRY_NS = 2000 * MS;
  private static final long LONGEST_RETRY_NS = 60_000 * MS;

  /** How long a worker whose connections all broke at once gets to reconnect, plus a few round trips. */
  private static final long GRACE_NS = 200 * MS;

  private static final int ROUND_TRIPS_TO_RETURN = 6;

  /** The grace period for a worker that cannot be dialled, so that no refused dial can show its death. */
  private static final long WALLED_GRACE_NS = 3000 * MS;

  /** The time allowed for the first connection, on top of two peer timeouts: the peer may learn of us late, and then has to dial. */
  private static final long FIRST_CONNECTION_NS = 5000 * MS;

  /** How long a peer that has refused the first dial gets to connect from its side. */
  private static final long TURNABOUT_NS = 10_000 * MS;

  final Dialling direct;
  final Dialling relayed;
  private final Network network;
  private final long timeoutNs;
  private final boolean higher;
  private boolean everLinked;
  private boolean onRelay;
  private long wantedSinceNs;
  private long suspectSinceNs;
  private long giveUpAtNs;
  private long retryAtNs;
  private long retryPauseNs;

  Approach(
      Tether owner,
      Applicant self,
      Applicant peer,
      boolean higher,
      Network network,
      long timeoutNs) {
    this.network = network;
    this.timeoutNs = timeoutNs;
    this.higher = higher;
    byte[] greeting = new Greeting(!higher, self.incarnation(), peer.incarnation()).encode();
    direct =
        new Dialling(
            owner, line -> network.dial(peer.address(), Party.worker(peer.key()), greeting, line));
    relayed =
        new Dialling(
            owner,
            line -> network.dialThroughRelay(peer.key(), peer.incarnation(), greeting, line));
    wantedSinceNs = network.nowNs();
    suspectSinceNs = wantedSinceNs;
    giveUpAtNs = wantedSinceNs + 2 * timeoutNs + FIRST_CONNECTION_NS;
  }

  /** Whether the link has ever been up. */
  boolean everLinked() {
    return everLinked;
  }

  /** Call it periodically while the link is healthy. */
  void rest() {
    long nowNs = network.nowNs();
    wantedSinceNs = nowNs;
    if (onRelay && nowNs >= retryAtNs && direct.dialIfDue(nowNs)) {
      retryPauseNs = Math.min(LONGEST_RETRY_NS, 2 * retryPauseNs);
      retryAtNs = nowNs + retryPauseNs;
    }
  }

  /** Call it periodically while a new connection is needed. */
  void seek(boolean suspect) {
    long nowNs = network.nowNs();
    long waitedNs = nowNs - wantedSinceNs;
    if (!higher
        && network.hasRelays()
        && (onRelay || waitedNs >= Math.min(BEFORE_RELAY_NS, timeoutNs / 4))) {
      relayed.dialIfDue(nowNs);
    }
    if (higher || everLinked || suspect || waitedNs >= HEAD_START_NS) {
      direct.dialIfDue(nowNs);
    }
  }

  /** Whether to give up a link that is down. See {@link Tether#tick} for the parameters. */
  boolean isHopeless(boolean absent, boolean unwitnessed, long roundTripNs) {
    long nowNs = network.nowNs();
    boolean walled = everLinked && (onRelay || (higher && !direct.isProven()));
    if (!(walled ? absent : direct.isRebuffed() && (absent || unwitnessed))) {
      suspectSinceNs = nowNs;
    }
    long returnNs = direct.isProven() ? 0 : ROUND_TRIPS_TO_RETURN * roundTripNs;
    long graceNs = walled ? WALLED_GRACE_NS : Math.min(WALLED_GRACE_NS, GRACE_NS + returnNs);
    return nowNs >= giveUpAtNs || nowNs - suspectSinceNs >= graceNs;
  }

  /** Called when this end has adopted a connection. The higher rank's direct dial continues, because the other end will adopt it if it arrives. So does any direct dial while the link is relayed. */
  void adopted(Line line, boolean throughRelay) {
    direct.linked(line);
    relayed.linked(line);
    relayed.drop();
    if (!higher && !throughRelay) {
      direct.drop();
    }
    onRelay = throughRelay;
    retryPauseNs = FIRST_RETRY_NS;
    retryAtNs = network.nowNs() + retryPauseNs;
  }

  void resumed() {
    everLinked = true;
  }

  void brokeOff() {
    long nowNs = network.nowNs();
    suspectSinceNs = nowNs;
    giveUpAtNs = nowNs + timeoutNs;
    direct.dropIfBegunBy(nowNs - timeoutNs / 2);
  }

  void failed(Line line, Ending ending, String reason) {
    long nowNs = network.nowNs();
    (direct.holds(line) ? direct : relayed).failed(nowNs, ending, reason);
    if (!everLinked && (ending == Ending.REFUSED || ending == Ending.INCOMPATIBLE) && higher) {
      long turnaboutNs = Math.min(TURNABOUT_NS, timeoutNs + FIRST_RETRY_NS);
      giveUpAtNs = Math.min(giveUpAtNs, nowNs + turnaboutNs);
    }
  }

  /** Returns why there has never been a connection, as a phrase that follows the peer's name. */
  String failure() {
    String first = direct.failure().isEmpty() ? "did not connect in time" : direct.failure();
    return relayed.failure().isEmpty() ? first : first + ", and " + relayed.failure();
  }

  void drop() {
    direct.drop();
    relayed.drop();
  }
}
