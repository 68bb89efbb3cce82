package io.gradwire.internal.membership;

import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.settings.Settings;
import io.gradwire.transport.internal.Quantities;
import java.time.Duration;

/**
 * The settings that a worker's protocol state machines need.
 * @param embedded whether the coordinator runs in rank 0, and so cannot be restarted
 * @param site see {@link Applicant#site}
 */
public record Charter(
    Terms terms,
    Endpoint coordinator,
    boolean embedded,
    long peerTimeoutNs,
    long joinTimeoutNs,
    String site) {
  public static Charter of(Settings settings) {
    return new Charter(
        new Terms(settings.size(), settings.minMembers()),
        settings.coordinator(),
        settings.embedded(),
        settings.transport().peerTimeout().toNanos(),
        settings.joinTimeout().toNanos(),
        settings.site());
  }

  public boolean isElastic() {
    return terms.isElastic();
  }

  /** Returns the config for a sub-group, which uses the same coordinator. */
  public Charter with(Terms other) {
    return new Charter(other, coordinator, embedded, peerTimeoutNs, joinTimeoutNs, site);
  }

  public Charter at(String otherSite) {
    return new Charter(terms, coordinator, embedded, peerTimeoutNs, joinTimeoutNs, otherSite);
  }

  /** Returns how errors refer to the worker that runs an embedded coordinator. */
  public String hostName() {
    return terms.isSubgroup() ? "the world's rank 0" : "rank 0";
  }

  /** Returns how errors refer to the coordinator. */
  public String coordinatorName() {
    return embedded
        ? hostName() + " (the coordinator, " + coordinator + ")"
        : "the coordinator (" + coordinator + ")";
  }

  public String joinTimeout() {
    return Quantities.format(Duration.ofNanos(joinTimeoutNs));
  }
}
