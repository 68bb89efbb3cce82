package io.gradwire.internal.settings;

import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.transport.internal.LinkProfile;
import io.gradwire.transport.internal.Site;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.UnitParser;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A worker's checked settings, read from the builder and the environment. A communicator is built
 * from them.
 *
 * @param rank the rank, or {@link #ANY_RANK}
 * @param embeddedCoordinator whether the coordinator runs inside rank 0
 * @param measuresLinks whether the owners' shares of a dense exchange adapt to the links'
 *     bandwidths
 */
public record WorkerSettings(
    int rank,
    int size,
    int minMembers,
    HostPort coordinator,
    boolean embeddedCoordinator,
    HostPort bind,
    HostPort advertise,
    String site,
    boolean measuresLinks,
    Duration callTimeout,
    Duration joinTimeout,
    TransportSettings transport,
    KernelChoice kernels,
    ServerSettings serverSettings,
    TelemetrySettings telemetry) {

  /**
   * The largest group. Every member connects to every other, and one message must list them all.
   */
  public static final int MAX_SIZE = 512;

  /** Lets the coordinator pick a free rank. */
  public static final int ANY_RANK = -1;

  private static final Logger LOG = LoggerFactory.getLogger(WorkerSettings.class);
  private static final Duration PEER_TIMEOUT = Duration.ofSeconds(30);
  private static final Duration CALL_TIMEOUT = Duration.ofMinutes(30);
  private static final Duration JOIN_TIMEOUT = Duration.ofMinutes(5);
  private static final Duration MAX_TIMEOUT = Duration.ofDays(365);

  /**
   * Reads the environment with the builder's values applied over it. An empty variable counts as
   * unset.
   */
  public static WorkerSettings read(
      Map<String, String> environment, Map<SettingKey, String> overrides) {
    return read(environment, overrides, false);
  }

  private static WorkerSettings read(
      Map<String, String> environment, Map<SettingKey, String> overrides, boolean groupless) {
    Map<String, String> values = EnvironmentVariables.merge(overrides, environment);
    String standaloneCoordinator = values.get(SettingKey.COORDINATOR.key());
    ServerSettings serverSettings = ServerSettings.read(values);
    boolean withoutGroup = groupless || serverSettings.serversOnly();
    if (withoutGroup) {
      requireRankAndSize(values, "1".equals(overrides.get(SettingKey.WORLD_SIZE)));
    } else if (standaloneCoordinator == null) {
      requirePlacement(values, "1".equals(overrides.get(SettingKey.WORLD_SIZE)));
    } else if (!values.containsKey(SettingKey.WORLD_SIZE.key())) {
      throw new IllegalArgumentException(
          "GRADWIRE_COORDINATOR is set but WORLD_SIZE is not; set it to the most workers that the"
              + " job may have");
    }
    int size =
        readInt(
            values, SettingKey.WORLD_SIZE, 1, withoutGroup ? ServerSettings.MAX_WORKERS : MAX_SIZE);
    boolean alone = "1".equals(overrides.get(SettingKey.WORLD_SIZE));
    if (alone && !overrides.containsKey(SettingKey.MIN_MEMBERS)) {
      values.remove(SettingKey.MIN_MEMBERS.key());
    }
    // Workers that train through parameter servers may come and go, so their default minimum is 1.
    values.putIfAbsent(
        SettingKey.MIN_MEMBERS.key(),
        Integer.toString(values.containsKey(SettingKey.SERVERS.key()) ? 1 : size));
    boolean anyRank =
        standaloneCoordinator != null && size > 1 && !values.containsKey(SettingKey.RANK.key());
    Duration callTimeout = timeout(values, SettingKey.CALL_TIMEOUT, CALL_TIMEOUT);
    Site site = site(values);
    return new WorkerSettings(
        anyRank ? ANY_RANK : readInt(values, SettingKey.RANK, 0, size - 1),
        size,
        readInt(values, SettingKey.MIN_MEMBERS, 1, size),
        standaloneCoordinator == null
            ? master(values)
            : HostPort.parseComplete(SettingKey.COORDINATOR.key(), standaloneCoordinator),
        standaloneCoordinator == null,
        hostPort(values, SettingKey.BIND),
        hostPort(values, SettingKey.ADVERTISE),
        site.name(),
        measuresLinks(values),
        callTimeout,
        timeout(
            values, SettingKey.JOIN_TIMEOUT, Collections.min(List.of(callTimeout, JOIN_TIMEOUT))),
        new TransportSettings(
            values.getOrDefault(SettingKey.JOB.key(), "default"),
            timeout(values, SettingKey.PEER_TIMEOUT, PEER_TIMEOUT),
            serverSettings.addresses().size() + (withoutGroup ? 0 : size - 1),
            link(values, SettingKey.LINK),
            site,
            ConnectionSettings.trust(values),
            ConnectionSettings.relays(values),
            ConnectionSettings.connections(values)),
        KernelChoice.from(values),
        serverSettings,
        TelemetrySettings.read(values));
  }

  /**
   * Reads the settings of a parameter server or its client. These belong to no group, whatever a
   * launcher has set.
   */
  public static WorkerSettings readWithoutGroup(
      Map<String, String> environment, Map<SettingKey, String> overrides) {
    Map<String, String> own = new HashMap<>(environment);
    Stream.of(
            SettingKey.MASTER_ADDR,
            SettingKey.MASTER_PORT,
            SettingKey.COORDINATOR,
            SettingKey.MIN_MEMBERS,
            SettingKey.CONSISTENCY)
        .forEach(settingKey -> own.remove(settingKey.key()));
    own.put(SettingKey.WORLD_SIZE.key(), Integer.toString(ServerSettings.MAX_WORKERS));
    own.put(SettingKey.RANK.key(), EnvironmentVariables.rank(environment).orElse("0"));
    return read(own, overrides, true);
  }

  /**
   * Reads only what a coordinator, a relay or a status query needs, and ignores a launcher's
   * variables.
   */
  public static TransportSettings readForService(
      Map<String, String> environment, Map<SettingKey, String> overrides) {
    Map<SettingKey, String> own = new HashMap<>(overrides);
    own.put(SettingKey.WORLD_SIZE, "1");
    Map<String, String> wanted = new HashMap<>(environment);
    wanted.keySet().retainAll(SettingKey.SERVICE_KEYS.stream().map(SettingKey::key).toList());
    return read(wanted, own, true).transport();
  }

  private static void requireRankAndSize(Map<String, String> values, boolean explicitlyAlone) {
    if (values.containsKey(SettingKey.RANK.key()) != values.containsKey(SettingKey.WORLD_SIZE.key())
        && !explicitlyAlone) {
      throw new IllegalArgumentException(
          "only one of RANK and WORLD_SIZE is set; a worker of parameter servers needs both, or"
              + " neither to run alone");
    }
  }

  private static HostPort master(Map<String, String> values) {
    HostPort master = hostPort(values, SettingKey.MASTER_ADDR);
    if (master.port() != 0) {
      throw new IllegalArgumentException(
          "MASTER_ADDR is \"" + master + "\"; give the host alone, and the port in MASTER_PORT");
    }
    return new HostPort(
        master.host(), readInt(values, SettingKey.MASTER_PORT, 1, HostPort.MAX_PORT));
  }

  private static @Nullable LinkProfile link(Map<String, String> values, SettingKey settingKey) {
    String text = values.get(settingKey.key());
    return text == null ? null : LinkProfile.parse(text);
  }

  /** Loopback links are all alike, so they are measured only if they are emulated. */
  private static boolean measuresLinks(Map<String, String> values) {
    String shares = values.getOrDefault(SettingKey.SHARES.key(), "auto");
    if (!shares.matches("(?i)auto|equal")) {
      throw new IllegalArgumentException(
          "GRADWIRE_SHARES is \"" + shares + "\"; write auto or equal");
    }
    SettingKey coordinatorKey =
        values.containsKey(SettingKey.COORDINATOR.key())
            ? SettingKey.COORDINATOR
            : SettingKey.MASTER_ADDR;
    return shares.equalsIgnoreCase("auto")
        && (values.containsKey(SettingKey.LINK.key())
            || !hostPort(values, coordinatorKey).isLoopback());
  }

  private static Site site(Map<String, String> values) {
    String site = values.getOrDefault(SettingKey.SITE.key(), "");
    if (!isValidSiteName(site)) {
      throw new IllegalArgumentException(
          "GRADWIRE_SITE is \""
              + site
              + "\"; use up to 64 letters, digits, dots, hyphens and underscores");
    }
    LinkProfile siteLink = link(values, SettingKey.SITE_LINK);
    if (siteLink != null && site.isEmpty()) {
      throw new IllegalArgumentException(
          "GRADWIRE_SITE_LINK is the link inside a site, but no site is named; set GRADWIRE_SITE or"
              + " pass --sites");
    }
    String file = values.get(SettingKey.LINK_FILE.key());
    return new Site(site, siteLink, file == null ? null : Path.of(file));
  }

  /** Whether this is a valid site name. The empty name means no site. */
  public static boolean isValidSiteName(String name) {
    return Site.isValidName(name);
  }

  /** Returns this worker's settings in a sub-group. */
  public WorkerSettings forSubgroup(int groupRank, int groupSize, int groupMinMembers) {
    return new WorkerSettings(
        groupRank,
        groupSize,
        groupMinMembers,
        coordinator,
        embeddedCoordinator,
        bind,
        advertise,
        site,
        measuresLinks,
        callTimeout,
        joinTimeout,
        transport,
        kernels,
        ServerSettings.NONE,
        telemetry);
  }

  /** Whether the group continues after losing a member. */
  public boolean isElastic() {
    return minMembers < size;
  }

  /** Parses the value of {@code MASTER_PORT}. */
  public static int parsePort(String text) {
    return readInt(
        Map.of(SettingKey.MASTER_PORT.key(), text), SettingKey.MASTER_PORT, 1, HostPort.MAX_PORT);
  }

  private static void requirePlacement(Map<String, String> values, boolean explicitlyAlone) {
    List<String> missing =
        SettingKey.PLACEMENT.stream()
            .map(SettingKey::key)
            .filter(key -> !values.containsKey(key))
            .toList();
    if (missing.size() == SettingKey.PLACEMENT.size()) {
      LOG.info(
          "RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT are not set, so this process runs alone,"
              + " as rank 0 of 1");
    } else if (!missing.isEmpty() && !explicitlyAlone) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s not set; set all of RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT to join a"
                  + " group, or none to run alone",
              String.join(" and ", missing) + (missing.size() == 1 ? " is" : " are")));
    }
  }

  /** Reads a whole number within bounds. An unset variable gives {@code min}. */
  static int readInt(Map<String, String> values, SettingKey settingKey, int min, int max) {
    String text = values.getOrDefault(settingKey.key(), Integer.toString(min));
    int number = text.matches("\\d{1,9}") ? Integer.parseInt(text) : -1;
    if (number < min || number > max) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s is \"%s\"; it must be a whole number from %d to %d",
              settingKey.key(),
              text,
              min,
              max));
    }
    return number;
  }

  private static HostPort hostPort(Map<String, String> values, SettingKey settingKey) {
    return HostPort.parse(settingKey.key(), values.getOrDefault(settingKey.key(), ""));
  }

  private static Duration timeout(
      Map<String, String> values, SettingKey settingKey, Duration fallback) {
    String text = values.get(settingKey.key());
    Duration timeout = text == null ? fallback : UnitParser.parseDuration(settingKey.key(), text);
    if (timeout.toMillis() < 1 || timeout.compareTo(MAX_TIMEOUT) > 0) {
      throw new IllegalArgumentException(
          settingKey.key() + " is \"" + text + "\"; it must be from 1ms to a year");
    }
    return timeout;
  }
}
