package io.gradwire.internal.membership;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.transport.internal.UnitParser;
import java.time.Duration;
import java.util.List;
import java.util.Locale;

/**
 * The settings that a worker's protocol state machines need.
 *
 * @param coordinators the configured addresses, of which there are several only for separate
 *     coordinators
 * @param site see {@link MemberInfo#site}
 */
public record ProtocolConfig(
    AgreedGroupSettings groupConfig,
    List<HostPort> coordinators,
    Placement placement,
    long peerTimeoutNs,
    long joinTimeoutNs,
    String site) {
  /** Where the settings put the coordinator. */
  public enum Placement {
    /** In rank 0 of a job that is not elastic, which so cannot outlive it. */
    RANK_ZERO,
    /** In rank 0 at first, and later in whichever member is elected. */
    MEMBERS,
    /** At {@code GRADWIRE_COORDINATOR}, which may be a member too. */
    NAMED
  }

  public static ProtocolConfig of(WorkerSettings settings) {
    return new ProtocolConfig(
        new AgreedGroupSettings(settings.size(), settings.minMembers()),
        settings.coordinators(),
        !settings.embeddedCoordinator()
            ? Placement.NAMED
            : settings.isElastic() ? Placement.MEMBERS : Placement.RANK_ZERO,
        settings.transport().peerTimeout().toNanos(),
        settings.joinTimeout().toNanos(),
        settings.site());
  }

  /** Whether the coordinator ends with rank 0. */
  public boolean embedded() {
    return placement == Placement.RANK_ZERO;
  }

  public ProtocolConfig withCoordinator(HostPort other) {
    return new ProtocolConfig(
        groupConfig, List.of(other), placement, peerTimeoutNs, joinTimeoutNs, site);
  }

  public boolean isElastic() {
    return groupConfig.isElastic();
  }

  /** Returns the config for a sub-group, which uses the same coordinator. */
  public ProtocolConfig withGroupConfig(AgreedGroupSettings other) {
    return new ProtocolConfig(other, coordinators, placement, peerTimeoutNs, joinTimeoutNs, site);
  }

  public ProtocolConfig withSite(String otherSite) {
    return new ProtocolConfig(
        groupConfig, coordinators, placement, peerTimeoutNs, joinTimeoutNs, otherSite);
  }

  /** Returns how errors refer to the coordinator at an address. */
  String coordinatorName(HostPort address) {
    return embedded()
        ? (groupConfig.isSubgroup() ? "the world's rank 0" : "rank 0")
            + " (the coordinator, "
            + address
            + ")"
        : "the coordinator (" + address + ")";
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
            placement == Placement.NAMED ? "GRADWIRE_COORDINATOR" : "MASTER_ADDR and MASTER_PORT"));
  }
}
