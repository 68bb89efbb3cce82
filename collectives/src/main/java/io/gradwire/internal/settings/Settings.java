package io.gradwire.internal.settings;

import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.transport.internal.Link;
import io.gradwire.transport.internal.Quantities;
import io.gradwire.transport.internal.Site;
import io.gradwire.transport.internal.TransportSettings;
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
 * A worker's checked settings, read from the builder and the environment. A communicator is built from them.
 * @param rank the rank, or {@link #ANY_RANK}
 * @param embedded whether the coordinator runs inside rank 0
 * @param measuresLinks whether the owners' shares of a dense exchange adapt to the links' bandwidths
 */
public record Settings(
    int rank,
    int size,
    int minMembers,
    Endpoint coordinator,
    boolean embedded,
    Endpoint bind,
    Endpoint advertise,
    String site,
    boolean measuresLinks,
    Duration callTimeout,
    Duration joinTimeout,
    TransportSettings transport,
    KernelChoice kernels,
    Servers servers,
    Watching watching) {

  /** The largest group. Every member connects to every other, and one message must list them all. */
  public static final int MAX_SIZE = 512;

  /** Lets the coordinator pick a free rank. */
  public static final int ANY_RANK = -1;

  private static final Logger LOG = LoggerFactory.getLogger(Settings.class);
  private static final Duration PEER_TIMEOUT = Duration.ofSeconds(30);
  private static final Duration CALL_TIMEOUT = Duration.ofMinutes(30);
  private static final Duration JOIN_TIMEOUT = Duration.ofMinutes(5);
  private static final Duration LONGEST_TIMEOUT = Duration.ofDays(365);

  /** Reads the environment with the builder's values applied over it. An empty variable counts as unset. */
  public static Settings read(Map<String, String> environment, Map<Variable, String> given) {
    return read(environment, given, false);
  }

  private static Settings read(
      Map<String, String> environment, Map<Variable, String> given, boolean groupless) {
    Map<String, String> values = Environment.under(given, environment);
    String separate = values.get(Variable.COORDINATOR.key());
    Servers servers = Servers.read(values);
    boolean apart = groupless || servers.exclusive();
    if (apart) {
      requireRankAndSize(values, "1".equals(given.get(Variable.WORLD_SIZE)));
    } else if (separate == null) {
      requirePlacement(values, "1".equals(given.get(Variable.WORLD_SIZE)));
    } else if (!values.containsKey(Variable.WORLD_SIZE.key())) {
      throw new IllegalArgumentException(
          "GRADWIRE_COORDINATOR is set but WORLD_SIZE is not; set it to the most workers that the"
              + " job may have");
    }
    int size = number(values, Variable.WORLD_SIZE, 1, apart ? Servers.MAX_WORKERS : MAX_SIZE);
    boolean alone = "1".equals(given.get(Variable.WORLD_SIZE));
    if (alone && !given.containsKey(Variable.MIN_MEMBERS)) {
      values.remove(Variable.MIN_MEMBERS.key());
    }
    // Workers that train through parameter servers may come and go, so their default minimum is 1.
    values.putIfAbsent(
        Variable.MIN_MEMBERS.key(),
        Integer.toString(values.containsKey(Variable.SERVERS.key()) ? 1 : size));
    boolean anyRank = separate != null && size > 1 && !values.containsKey(Variable.RANK.key());
    Duration callTimeout = timeout(values, Variable.CALL_TIMEOUT, CALL_TIMEOUT);
    Site site = site(values);
    return new Settings(
        anyRank ? ANY_RANK : number(values, Variable.RANK, 0, size - 1),
        size,
        number(values, Variable.MIN_MEMBERS, 1, size),
        separate == null
            ? master(values)
            : Endpoint.parseWhole(Variable.COORDINATOR.key(), separate),
        separate == null,
        endpoint(values, Variable.BIND),
        endpoint(values, Variable.ADVERTISE),
        site.name(),
        measuresLinks(values),
        callTimeout,
        timeout(values, Variable.JOIN_TIMEOUT, Collections.min(List.of(callTimeout, JOIN_TIMEOUT))),
        new TransportSettings(
            values.getOrDefault(Variable.JOB.key(), "default"),
            timeout(values, Variable.PEER_TIMEOUT, PEER_TIMEOUT),
            servers.addresses().size() + (apart ? 0 : size - 1),
            link(values, Variable.LINK),
            site,
            Crossing.trust(values),
            Crossing.relays(values),
            Crossing.connections(values)),
        KernelChoice.from(values),
        servers,
        Watching.read(values));
  }

  /** Reads the settings of a parameter server or its client. These belong to no group, whatever a launcher has set. */
  public static Settings readAlone(Map<String, String> environment, Map<Variable, String> given) {
    Map<String, String> own = new HashMap<>(environment);
    Stream.of(
            Variable.MASTER_ADDR,
            Variable.MASTER_PORT,
            Variable.COORDINATOR,
            Variable.MIN_MEMBERS,
            Variable.CONSISTENCY)
        .forEach(variable -> own.remove(variable.key()));
    own.put(Variable.WORLD_SIZE.key(), Integer.toString(Servers.MAX_WORKERS));
    own.put(Variable.RANK.key(), Environment.rank(environment).orElse("0"));
    return read(own, given, true);
  }

  /** Reads only what a coordinator, a relay or a status query needs, and ignores a launcher's variables. */
  public static TransportSettings readService(
      Map<String, String> environment, Map<Variable, String> given) {
    Map<Variable, String> own = new HashMap<>(given);
    own.put(Variable.WORLD_SIZE, "1");
    Map<String, String> wanted = new HashMap<>(environment);
    wanted.keySet().retainAll(Variable.OF_SERVICES.stream().map(Variable::key).toList());
    return read(wanted, own, true).transport();
  }

  private static void requireRankAndSize(Map<String, String> values, boolean aloneOnPurpose) {
    if (values.containsKey(Variable.RANK.key()) != values.containsKey(Variable.WORLD_SIZE.key())
        && !aloneOnPurpose) {
      throw new IllegalArgumentException(
          "only one of RANK and WORLD_SIZE is set; a worker of parameter servers needs both, or"
              + " neither to run alone");
    }
  }

  private static Endpoint master(Map<String, String> values) {
    Endpoint master = endpoint(values, Variable.MASTER_ADDR);
    if (master.port() != 0) {
      throw new IllegalArgumentException(
          "MASTER_ADDR is \"" + master + "\"; give the host alone, and the port in MASTER_PORT");
    }
    return new Endpoint(master.host(), number(values, Variable.MASTER_PORT, 1, Endpoint.MAX_PORT));
  }

  private static @Nullable Link link(Map<String, String> values, Variable variable) {
    String text = values.get(variable.key());
    return text == null ? null : Link.parse(text);
  }

  /** Loopback links are all alike, so they are measured only if they are emulated. */
  private static boolean measuresLinks(Map<String, String> values) {
    String shares = values.getOrDefault(Variable.SHARES.key(), "auto");
    if (!shares.matches("(?i)auto|equal")) {
      throw new IllegalArgumentException(
          "GRADWIRE_SHARES is \"" + shares + "\"; write auto or equal");
    }
    Variable hub =
        values.containsKey(Variable.COORDINATOR.key())
            ? Variable.COORDINATOR
            : Variable.MASTER_ADDR;
    return shares.equalsIgnoreCase("auto")
        && (values.containsKey(Variable.LINK.key()) || !endpoint(values, hub).isLoopback());
  }

  private static Site site(Map<String, String> values) {
    String site = values.getOrDefault(Variable.SITE.key(), "");
    if (!isSite(site)) {
      throw new IllegalArgumentException(
          "GRADWIRE_SITE is \""
              + site
              + "\"; use up to 64 letters, digits, dots, hyphens and underscores");
    }
    Link inner = link(values, Variable.SITE_LINK);
    if (inner != null && site.isEmpty()) {
      throw new IllegalArgumentException(
          "GRADWIRE_SITE_LINK is the link inside a site, but no site is named; set GRADWIRE_SITE or"
              + " pass --sites");
    }
    String file = values.get(Variable.LINK_FILE.key());
    return new Site(site, inner, file == null ? null : Path.of(file));
  }

  /** Whether this is a valid site name. The empty name means no site. */
  public static boolean isSite(String name) {
    return Site.isName(name);
  }

  /** Returns this worker's settings in a sub-group. */
  public Settings within(int groupRank, int groupSize, int groupMinimum) {
    return new Settings(
        groupRank,
        groupSize,
        groupMinimum,
        coordinator,
        embedded,
        bind,
        advertise,
        site,
        measuresLinks,
        callTimeout,
        joinTimeout,
        transport,
        kernels,
        Servers.NONE,
        watching);
  }

  /** Whether the group continues after losing a member. */
  public boolean isElastic() {
    return minMembers < size;
  }

  /** Parses the value of {@code MASTER_PORT}. */
  public static int port(String text) {
    return number(
        Map.of(Variable.MASTER_PORT.key(), text), Variable.MASTER_PORT, 1, Endpoint.MAX_PORT);
  }

  private static void requirePlacement(Map<String, String> values, boolean aloneOnPurpose) {
    List<String> missing =
        Variable.PLACEMENT.stream()
            .map(Variable::key)
            .filter(key -> !values.containsKey(key))
            .toList();
    if (missing.size() == Variable.PLACEMENT.size()) {
      LOG.info(
          "RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT are not set, so this process runs alone, as rank 0 of 1");
    } else if (!missing.isEmpty() && !aloneOnPurpose) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s not set; set all of RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT to join a"
                  + " group, or none to run alone",
              String.join(" and ", missing) + (missing.size() == 1 ? " is" : " are")));
    }
  }

  /** Reads a whole number within bounds. An unset variable gives {@code min}. */
  static int number(Map<String, String> values, Variable variable, int least, int most) {
    String text = values.getOrDefault(variable.key(), Integer.toString(least));
    int number = text.matches("\\d{1,9}") ? Integer.parseInt(text) : -1;
    if (number < least || number > most) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s is \"%s\"; it must be a whole number from %d to %d",
              variable.key(),
              text,
              least,
              most));
    }
    return number;
  }

  private static Endpoint endpoint(Map<String, String> values, Variable variable) {
    return Endpoint.parse(variable.key(), values.getOrDefault(variable.key(), ""));
  }

  private static Duration timeout(
      Map<String, String> values, Variable variable, Duration fallback) {
    String text = values.get(variable.key());
    Duration timeout = text == null ? fallback : Quantities.duration(variable.key(), text);
    if (timeout.toMillis() < 1 || timeout.compareTo(LONGEST_TIMEOUT) > 0) {
      throw new IllegalArgumentException(
          variable.key() + " is \"" + text + "\"; it must be from 1ms to a year");
    }
    return timeout;
  }
}
