package io.gradwire.internal.protocol;

import io.gradwire.GroupLostException;
import io.gradwire.internal.membership.ProtocolConfig;
import io.gradwire.internal.wire.ProtocolEnvironment;
import java.util.Locale;
import java.util.function.Supplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Enforces the join timeout for a worker that waits to become a member. The deadline spans
 * incarnations.
 */
final class JoinDeadline {
  private static final Logger LOG = LoggerFactory.getLogger(JoinDeadline.class);
  private static final long LOG_INTERVAL_NS = 10_000_000_000L;

  /**
   * How long a group may still take to form after a worker was rejected. That worker was probably
   * meant to be a member; if it was a stray, the right one gets this long to connect.
   */
  private static final long GRACE_NS = 5_000_000_000L;

  private final ProtocolConfig config;
  private final ProtocolEnvironment environment;
  private long deadlineNs = -1;
  private long nextLogNs;
  private long receivedBytes;

  JoinDeadline(ProtocolContext context) {
    config = context.config();
    environment = context.environment();
  }

  /** Restarts the timeout at the next check. */
  void restart() {
    deadlineNs = -1;
  }

  void checkWhileForming(WorkerIncarnation incarnation) {
    // Once there is a view, the links enforce their own deadlines.
    if (incarnation.wasMember()) {
      restart();
      return;
    }
    boolean expired = hasExpired(incarnation);
    String lastRejection = incarnation.membership.lastRejection();
    if (expired) {
      String when = lastRejection.isEmpty() ? "after " + config.formatJoinTimeout() + ", " : "";
      throw config.joinFailure(when + incarnation.describeWait(), lastRejection);
    }
    if (!lastRejection.isEmpty() && !config.isElastic()) {
      deadlineNs = Math.min(deadlineNs, environment.nowNs() + GRACE_NS);
    }
  }

  /**
   * Throws if joining has timed out. The timeout restarts whenever the state transfer makes
   * progress.
   */
  void checkWhileJoining(WorkerIncarnation incarnation, Supplier<String> errorPrefix) {
    long bytes =
        incarnation.peers().stream().mapToLong(peer -> peer.bulkStream.receivedBytes()).sum();
    if (bytes > receivedBytes) {
      restart();
    }
    receivedBytes = bytes;
    if (incarnation.membership.isGone()) {
      throw new GroupLostException(
          errorPrefix.get()
              + incarnation.membership.status()
              + "; the job has ended, or the workers that could coordinate it have died");
    }
    if (hasExpired(incarnation)) {
      throw new GroupLostException(
          String.format(
              Locale.ROOT,
              "%safter %s, %s; raise GRADWIRE_JOIN_TIMEOUT if it is only slow",
              errorPrefix.get(),
              config.formatJoinTimeout(),
              incarnation.describeWait()));
    }
  }

  private boolean hasExpired(WorkerIncarnation incarnation) {
    long nowNs = environment.nowNs();
    if (deadlineNs < 0) {
      deadlineNs = nowNs + config.joinTimeoutNs();
      nextLogNs = nowNs + LOG_INTERVAL_NS;
    }
    if (nowNs >= nextLogNs) {
      LOG.warn(
          "Waiting to join: {}{}", config.groupConfig().errorPrefix(), incarnation.describeWait());
      nextLogNs = nowNs + LOG_INTERVAL_NS;
    }
    return nowNs >= deadlineNs;
  }
}
