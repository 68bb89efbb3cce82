package io.gradwire.internal.membership;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.transport.internal.UnitParser;
import java.time.Duration;
import java.util.Locale;

/**
 * The settings that a worker's protocol state machines need.
 *
 * @param embedded whether the coordinator runs in rank 0, and so cannot be restarted
 * @param site see {@link MemberInfo#site}
 */
public record ProtocolConfig(
    AgreedGroupSettings groupConfig,
    HostPort coordinator,
    boolean embedded,
    long peerTimeoutNs,
    long joinTimeoutNs,
    String site) {
  public static ProtocolConfig of(WorkerSettings settings) {
    return new ProtocolConfig(
        new AgreedGroupSettings(settings.size(), settings.minMembers()),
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
  public ProtocolConfig withGroupConfig(AgreedGroupSettings other) {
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

  /**
   * Explains why the group did not form. {@code lastRejection} describes a worker that was
   * rejected, which was probably the missing one. It is empty if none was.
   */
  public GradwireException joinFailure(String cause, String lastRejection) {
    if (!lastRejection.isEmpty()) {
      return new MismatchException("the group did not form: " + cause + ", and " + lastRejection);
    }
    if (groupConfig.isSubgroup()) {
      return new GroupLostException(
          "the group did not form: "
              + cause
              + "; open it on every rank in its list, in the same order as their other groups, or"
              + " raise GRADWIRE_JOIN_TIMEOUT");
    }
    return new GroupLostException(
        String.format(
            Locale.ROOT,
            "the group did not form: %s; start %s %d ranks with the same %s, or raise"
                + " GRADWIRE_JOIN_TIMEOUT",
            cause,
            isElastic() ? "at least" : "all",
            groupConfig.minMembers(),
            embedded ? "MASTER_ADDR and MASTER_PORT" : "GRADWIRE_COORDINATOR"));
  }
}
