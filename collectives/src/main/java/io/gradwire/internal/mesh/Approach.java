package io.gradwire.internal.mesh;

import io.gradwire.internal.membership.Applicant;
import io.gradwire.internal.wire.Network;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.trust.Party;

/**
 * Says when one end of a link dials, which way, and when it gives up.
 *
 * <p>The higher rank dials first. If that brings nothing the lower rank dials too, and then tries
 * the relays. Both keep trying a direct path now and then while they use a relay.
 */
final class Approach {
  private static final long MS = 1_000_000;
  private static final long HEAD_START_NS = 500 * MS;
  private static final long BEFORE_RELAY_NS = 1000 * MS;
  private static final long FIRST_RETRY_NS = 2000 * MS;
  private static final long LONGEST_RETRY_NS = 60_000 * MS;

  /**
   * A worker whose connections all broke at once gets this long to be back, and some round trips.
   */
  private static final long GRACE_NS = 200 * MS;

  private static final int ROUND_TRIPS_TO_RETURN = 6;

  /** The same for one that cannot be dialled, and so gives no sign of its death. */
  private static final long WALLED_GRACE_NS = 3000 * MS;

  /** A peer may hear of us late, and then needs two peer timeouts for a dial, and this. */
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

  /** Call it while the link is sound. */
  void rest() {
    long nowNs = network.nowNs();
    wantedSinceNs = nowNs;
    if (onRelay && nowNs >= retryAtNs && direct.dialIfDue(nowNs)) {
      retryPauseNs = Math.min(LONGEST_RETRY_NS, 2 * retryPauseNs);
      retryAtNs = nowNs + retryPauseNs;
    }
  }

  /** Call it while a new connection is wanted. */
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

  /** Whether a link that is down is to be given up. See {@link Tether#tick}. */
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

  /**
   * This end has taken a connection. The higher rank's dial goes on, since the other end will take
   * it if it arrives, and so does any direct one beside a relayed link.
   */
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

  /** Why there has never been a connection, as a phrase that follows the peer's name. */
  String failure() {
    String first = direct.failure().isEmpty() ? "did not connect in time" : direct.failure();
    return relayed.failure().isEmpty() ? first : first + ", and " + relayed.failure();
  }

  void drop() {
    direct.drop();
    relayed.drop();
  }
}
