package io.gradwire.internal.settings;

import static io.gradwire.internal.settings.SettingKey.COORDINATOR;
import static io.gradwire.internal.settings.SettingKey.MASTER_ADDR;
import static io.gradwire.internal.settings.SettingKey.MASTER_PORT;
import static io.gradwire.internal.settings.SettingKey.MIN_MEMBERS;
import static io.gradwire.internal.settings.SettingKey.RANK;
import static io.gradwire.internal.settings.SettingKey.WORLD_SIZE;

import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.transport.internal.TransportSettings;
import java.time.Duration;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A worker's checked settings, read from the builder and the environment. A communicator is built
 * from them.
 *
 * @param rank the rank, or {@link #ANY_RANK}
 * @param coordinators where to look for the coordinator
 * @param embeddedCoordinator whether the job begins with its coordinator in rank 0
 * @param measuresLinks whether the owners' shares of a dense exchange adapt to the links'
 *     bandwidths
 */
public record WorkerSettings(
    int rank,
    int size,
    int minMembers,
    List<HostPort> coordinators,
    boolean embeddedCoordinator,
    HostPort bind,
    HostPort advertise,
    boolean measuresLinks,
    Duration callTimeout,
    Duration joinTimeout,
    TransportSettings transport,
    KernelChoice kernels,
    ServerTrainingSettings serverSettings,
    TelemetrySettings telemetry) {

  /**
   * The largest group. Every member connects to every other, and one message must list them all.
   */
  public static final int MAX_SIZE = 512;

  /** Lets the coordinator pick a free rank. */
  public static final int ANY_RANK = -1;

  private static final int MAX_COORDINATORS = 7;
  private static final Logger LOG = LoggerFactory.getLogger(WorkerSettings.class);
  private static final Duration CALL_TIMEOUT = Duration.ofMinutes(30);
  private static final Duration JOIN_TIMEOUT = Duration.ofMinutes(5);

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
    ServerTrainingSettings servers = ServerTrainingSettings.read(values);
    boolean withoutGroup = groupless || servers.serversOnly();
    boolean embedded = !COORDINATOR.isSet(values);
    boolean alone = "1".equals(overrides.get(WORLD_SIZE));
    if (withoutGroup) {
      if (RANK.isSet(values) != WORLD_SIZE.isSet(values) && !alone) {
        throw new IllegalArgumentException(
            "only one of RANK and WORLD_SIZE is set; a worker of parameter servers needs both, or"
                + " neither to run alone");
      }
    } else if (embedded) {
      requirePlacement(values, alone);
    } else if (!WORLD_SIZE.isSet(values)) {
      throw new IllegalArgumentException(
          "GRADWIRE_COORDINATOR is set but WORLD_SIZE is not; set it to the most workers that the"
              + " job may have");
    }
    int size =
        WORLD_SIZE.readInt(values, 1, withoutGroup ? ServerTrainingSettings.MAX_WORKERS : MAX_SIZE);
    if (alone && !overrides.containsKey(MIN_MEMBERS)) {
      values.remove(MIN_MEMBERS.key());
    }
    // Workers that train through parameter servers may come and go, so their default minimum is 1.
    values.putIfAbsent(MIN_MEMBERS.key(), Integer.toString(servers.hasServers() ? 1 : size));
    Duration callTimeout = SettingKey.CALL_TIMEOUT.readTimeout(values, CALL_TIMEOUT);
    List<HostPort> coordinators = readCoordinators(values);
    String shares = SettingKey.SHARES.read(values, "auto", "auto|equal", "write auto or equal");
    return new WorkerSettings(
        !embedded && size > 1 && !RANK.isSet(values) ? ANY_RANK : RANK.readInt(values, 0, size - 1),
        size,
        MIN_MEMBERS.readInt(values, 1, size),
        coordinators,
        embedded,
        SettingKey.BIND.readHostPort(values),
        SettingKey.ADVERTISE.readHostPort(values),
        // Loopback links are all alike, so they are measured only if they are emulated.
        shares.equalsIgnoreCase("auto")
            && (SettingKey.LINK.isSet(values) || !coordinators.get(0).isLoopback()),
        callTimeout,
        SettingKey.JOIN_TIMEOUT.readTimeout(
            values, Collections.min(List.of(callTimeout, JOIN_TIMEOUT))),
        ConnectionSettings.read(values, servers.addresses().size() + (withoutGroup ? 0 : size - 1)),
        KernelChoice.from(values),
        servers,
        TelemetrySettings.read(values));
  }

  /**
   * Reads the settings of a parameter server or its client. These belong to no group, whatever a
   * launcher has set.
   */
  public static WorkerSettings readWithoutGroup(
      Map<String, String> environment, Map<SettingKey, String> overrides) {
    Map<String, String> own = new HashMap<>(environment);
    Stream.of(MASTER_ADDR, MASTER_PORT, COORDINATOR, MIN_MEMBERS, SettingKey.CONSISTENCY)
        .forEach(settingKey -> own.remove(settingKey.key()));
    own.put(WORLD_SIZE.key(), Integer.toString(ServerTrainingSettings.MAX_WORKERS));
    own.put(RANK.key(), EnvironmentVariables.rank(environment).orElse("0"));
    return read(own, overrides, true);
  }

  /**
   * Reads only what a coordinator, a relay or a status query needs, and ignores a launcher's
   * variables.
   */
  public static TransportSettings readForService(
      Map<String, String> environment, Map<SettingKey, String> overrides) {

    Map<String, String> wanted = new HashMap<>(environment);
    wanted.keySet().retainAll(SettingKey.SERVICE_KEYS.stream().map(SettingKey::key).toList());
    return ConnectionSettings.read(EnvironmentVariables.merge(overrides, wanted), 0);
  }

  /** Parses the value of {@code GRADWIRE_COORDINATOR}. */
  public static List<HostPort> parseCoordinators(String settingName, String text) {
    return HostPort.parseList(settingName, text, "addresses", MAX_COORDINATORS);
  }

  /** The first address at which to look for the coordinator. */
  public HostPort coordinator() {
    return coordinators.get(0);
  }

  private static List<HostPort> readCoordinators(Map<String, String> values) {
    if (COORDINATOR.isSet(values)) {
      return parseCoordinators(COORDINATOR.key(), COORDINATOR.text(values));
    }
    HostPort master = MASTER_ADDR.readHostPort(values);
    if (master.port() != 0) {
      throw MASTER_ADDR.invalid(
          master.toString(), "give the host alone, and the port in MASTER_PORT");
    }
    return List.of(new HostPort(master.host(), MASTER_PORT.readInt(values, 1, HostPort.MAX_PORT)));
  }

  /** Returns this worker's settings in a sub-group. */
  public WorkerSettings forSubgroup(int groupRank, int groupSize, int groupMinMembers) {
    return new WorkerSettings(
        groupRank,
        groupSize,
        groupMinMembers,
        coordinators,
        embeddedCoordinator,
        bind,
        advertise,
        measuresLinks,
        callTimeout,
        joinTimeout,
        transport,
        kernels,
        ServerTrainingSettings.NONE,
        telemetry);
  }

  /** Returns the name of this worker's site, or an empty string. */
  public String site() {
    return transport.site().name();
  }

  /** Whether the group continues after losing a member. */
  public boolean isElastic() {
    return minMembers < size;
  }

  /** Parses the value of {@code MASTER_PORT}. */
  public static int parsePort(String text) {
    return MASTER_PORT.readInt(Map.of(MASTER_PORT.key(), text), 1, HostPort.MAX_PORT);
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
}
