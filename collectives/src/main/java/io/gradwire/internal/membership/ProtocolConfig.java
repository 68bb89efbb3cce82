package io.gradwire.internal.membership;

import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.transport.internal.UnitParser;
import java.time.Duration;

/**
 * The settings that a worker's protocol state machines need.
 *
 * @param embedded whether the coordinator runs in rank 0, and so cannot be restarted
 * @param site see {@link MemberInfo#site}
 */
public record ProtocolConfig(
    GroupConfig groupConfig,
    HostPort coordinator,
    boolean embedded,
    long peerTimeoutNs,
    long joinTimeoutNs,
    String site) {
  public static ProtocolConfig of(WorkerSettings settings) {
    return new ProtocolConfig(
        new GroupConfig(settings.size(), settings.minMembers()),
        settings.coordinator(),
        settings.embeddedCoordinator(),
        settings.transport().peerTimeout().toNanos(),
        settings.joinTimeout().toNanos(),
        settings.site());
  }

  public boolean isElastic() {
    return groupConfig.isElastic();
  }

  /** Returns the config for a sub-group, which uses the same coordinator. */
  public ProtocolConfig withGroupConfig(GroupConfig other) {
    return new ProtocolConfig(other, coordinator, embedded, peerTimeoutNs, joinTimeoutNs, site);
  }

  public ProtocolConfig withSite(String otherSite) {
    return new ProtocolConfig(
        groupConfig, coordinator, embedded, peerTimeoutNs, joinTimeoutNs, otherSite);
  }

  /** Returns how errors refer to the worker that runs an embedded coordinator. */
  public String coordinatorHostName() {
    return groupConfig.isSubgroup() ? "the world's rank 0" : "rank 0";
  }

  /** Returns how errors refer to the coordinator. */
  public String coordinatorName() {
    return embedded
        ? coordinatorHostName() + " (the coordinator, " + coordinator + ")"
        : "the coordinator (" + coordinator + ")";
  }

  public String formatJoinTimeout() {
    return UnitParser.format(Duration.ofNanos(joinTimeoutNs));
  }
}
