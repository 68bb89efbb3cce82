package io.gradwire.internal.protocol;

import io.gradwire.GroupLostException;
import io.gradwire.internal.membership.Charter;
import io.gradwire.internal.membership.JoinFailure;
import io.gradwire.internal.wire.Network;
import java.util.Locale;
import java.util.function.Supplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Enforces the join timeout for a worker that waits to become a member. The deadline spans incarnations. */
final class Patience {
  private static final Logger LOG = LoggerFactory.getLogger(Patience.class);
  private static final long REMINDER_NS = 10_000_000_000L;

  /** How long a group may still take to form after a worker was rejected. That worker was probably meant to be a member; if it was a stray, the right one gets this long to connect. */
  private static final long GRACE_NS = 5_000_000_000L;

  private final Charter charter;
  private final Network network;
  private long deadlineNs = -1;
  private long remindAtNs;
  private long receivedBytes;

  Patience(Charter charter, Network network) {
    this.charter = charter;
    this.network = network;
  }

  /** Restarts the timeout at the next check. */
  void renew() {
    deadlineNs = -1;
  }

  void awaitGroup(Incarnation life) {
    // Once there is a view, the links enforce their own deadlines.
    if (life.wasMember()) {
      renew();
      return;
    }
    boolean over = isOver(life);
    String trouble = life.membership.trouble();
    if (over) {
      String when = trouble.isEmpty() ? "after " + charter.joinTimeout() + ", " : "";
      throw JoinFailure.of(charter, when + life.awaited(), trouble);
    }
    if (!trouble.isEmpty() && !charter.isElastic()) {
      deadlineNs = Math.min(deadlineNs, network.nowNs() + GRACE_NS);
    }
  }

  /** Throws if joining has timed out. The timeout restarts whenever the state transfer makes progress. */
  void awaitEntry(Incarnation life, Supplier<String> heading) {
    Arrival arrival = life.arrival();
    long bytes = arrival == null ? 0 : arrival.host.post.receivedBytes();
    if (bytes > receivedBytes) {
      renew();
    }
    receivedBytes = bytes;
    if (charter.embedded() && life.membership.isDown()) {
      throw new GroupLostException(
          heading.get()
              + life.membership.status()
              + "; the job has ended, or "
              + charter.hostName()
              + " has died");
    }
    if (isOver(life)) {
      throw new GroupLostException(
          String.format(
              Locale.ROOT,
              "%safter %s, %s; raise GRADWIRE_JOIN_TIMEOUT if it is only slow",
              heading.get(),
              charter.joinTimeout(),
              life.awaited()));
    }
  }

  private boolean isOver(Incarnation life) {
    long nowNs = network.nowNs();
    if (deadlineNs < 0) {
      deadlineNs = nowNs + charter.joinTimeoutNs();
      remindAtNs = nowNs + REMINDER_NS;
    }
    if (nowNs >= remindAtNs) {
      LOG.warn("Waiting to join: {}{}", charter.terms().heading(), life.awaited());
      remindAtNs = nowNs + REMINDER_NS;
    }
    return nowNs >= deadlineNs;
  }
}
