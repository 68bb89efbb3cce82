package io.gradwire.internal.membership;

import io.gradwire.transport.internal.CloseReason;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Tracks for how long a client has been without a coordinator, and warns while none is elected. */
final class CoordinatorOutage {
  private static final Logger LOG = LoggerFactory.getLogger(CoordinatorOutage.class);
  private static final long FIRST_WARNING_NS = 5_000_000_000L;
  private static final long WARNING_INTERVAL_NS = 30_000_000_000L;

  private final ProtocolConfig config;
  private long lastSeenNs;
  private long warnAtNs;
  private boolean down;

  CoordinatorOutage(ProtocolConfig config, long nowNs) {
    this.config = config;
    lastSeenNs = nowNs;
    warnAtNs = nowNs + FIRST_WARNING_NS;
  }

  /** {@code cause} is null if an outage needs no warning. */
  void tick(long nowNs, boolean connected, @Nullable String cause) {
    if (connected) {
      lastSeenNs = nowNs;
      warnAtNs = nowNs + FIRST_WARNING_NS;
    }
    down |= nowNs - lastSeenNs >= config.peerTimeoutNs();
    if (nowNs >= warnAtNs && cause != null && !config.groupConfig().isSubgroup()) {
      warnAtNs = nowNs + WARNING_INTERVAL_NS;
      LOG.warn("The members cannot change, since {}", cause);
    }
  }

  void onAnswer() {
    down = false;
  }

  /** The connection to the only possible coordinator has ended. */
  void onClosed(CloseReason closeReason) {
    down |=
        closeReason == CloseReason.REFUSED
            || closeReason == CloseReason.SILENT
            || closeReason == CloseReason.GOODBYE;
  }

  boolean isDown() {
    return down;
  }
}
