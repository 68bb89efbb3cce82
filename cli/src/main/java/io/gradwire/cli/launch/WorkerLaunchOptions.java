package io.gradwire.cli.launch;

import io.gradwire.Communicator;
import io.gradwire.cli.common.FlagChecks;
import io.gradwire.cli.common.MetricsOptions;
import io.gradwire.cli.process.ChildJvm;
import io.gradwire.cli.process.LocalPorts;
import io.gradwire.internal.settings.EnvironmentVariables;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.transport.internal.LinkProfile;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.EnumMap;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** The flags that decide how a command runs: by starting local workers, or as one rank of a job. */
public final class WorkerLaunchOptions {
  private static final int MAX_RESTARTS = 1_000_000;

  /** Without these variables, DJL sends usage telemetry and downloads missing libraries. */
  private static final Map<String, String> DJL_OFFLINE_VARIABLES =
      Map.of("OPT_OUT_TRACKING", "true", "DJL_OFFLINE", "true");

  @Option(
      names = "--workers",
      paramLabel = "N",
      description =
          "Start N processes on this machine. Without it, this process is the rank that RANK names,"
              + " or runs alone.")
  public @Nullable Integer workers;

  @Option(
      names = "--link",
      paramLabel = "LINK",
      description =
          "Emulate each worker's link: 100mbit,50ms or up=20mbit,down=100mbit,rtt=50ms,jitter=5ms."
              + " Give it once, or once for each worker. With --sites it is the link that a site's"
              + " workers share to the other sites, given once or once for each site.")
  public List<String> links = new ArrayList<>();

  @Option(
      names = "--sites",
      paramLabel = "N",
      description = "With --workers, divide them among N sites; consecutive ranks share one.")
  @Nullable Integer siteCount;

  @Option(
      names = "--site-link",
      paramLabel = "LINK",
      description = "With --sites, emulate each worker's link inside its site (default: unshaped).")
  @Nullable String siteLink;

  @Option(
      names = "--port",
      paramLabel = "PORT",
      description = "With --workers, the coordinator's port (default: MASTER_PORT, or a free one).")
  @Nullable Integer port;

  @Option(
      names = "--min-members",
      paramLabel = "N",
      description =
          "Continue after losing workers while at least N remain (default: GRADWIRE_MIN_MEMBERS, or"
              + " all; 1 with servers).")
  @Nullable Integer minMembers;

  @Option(
      names = "--restarts",
      paramLabel = "N",
      description = "With --workers, restart each failed worker up to N times (default: 0).")
  int restarts;

  @Mixin MetricsOptions metrics = new MetricsOptions();

  @Option(
      names = "--trace",
      paramLabel = "FILE",
      description = "Write a timeline of every rank to this file, for Perfetto.")
  @Nullable Path trace;

  /** Whether this process is the launcher that starts the workers, and not a worker itself. */
  public boolean startsWorkers() {
    return workers != null && !ChildJvm.isChild();
  }

  /** Joins the job as one rank. */
  public Communicator join() {
    return join(new ServerLaunchOptions());
  }

  public Communicator join(ServerLaunchOptions servers) {
    Communicator.Builder builder = Communicator.builder();
    if (!ChildJvm.isChild()) {
      if (servers.count != null) {
        throw new IllegalArgumentException(
            "--servers goes with --workers; one rank takes GRADWIRE_SERVERS, which lists those that"
                + " gradwire server has started");
      }
      if (servers.consistency != null) {
        builder.consistency(servers.consistency().toString());
      }
      if (links.size() > 1 || port != null) {
        throw new IllegalArgumentException(
            "--port and a second --link go with --workers; one rank takes MASTER_PORT and its own"
                + " link");
      }
      if (restarts != 0) {
        throw new IllegalArgumentException(
            "--restarts goes with --workers; one rank is restarted by whatever started it");
      }
      if (siteCount != null || siteLink != null) {
        throw new IllegalArgumentException(
            "--sites and --site-link go with --workers; one rank takes GRADWIRE_SITE and"
                + " GRADWIRE_SITE_LINK");
      }
      links.forEach(builder::link);
      metrics.applyTo(builder);
      if (trace != null) {
        builder.trace(trace.toAbsolutePath());
      }
      if (minMembers != null) {
        builder.minMembers(
            FlagChecks.requireInRange("--min-members", minMembers, 1, WorkerSettings.MAX_SIZE));
      }
    }
    return builder.build();
  }

  public int workerCount() {
    if (workers == null) {
      throw new IllegalArgumentException("say how many processes to start, with --workers N");
    }
    return FlagChecks.requireInRange("--workers", workers, 1, WorkerSettings.MAX_SIZE);
  }

  /**
   * Builds the job for {@code --workers}. Its settings are validated here, so that a mistake is
   * reported once and not by every worker.
   */
  public LocalJobLauncher createJob() {
    return createJob(new ServerLaunchOptions());
  }

  public LocalJobLauncher createJob(ServerLaunchOptions servers) {
    List<Map<String, String>> environments = environments(servers);
    // The real ports are not known yet, so validate with placeholders.
    Map<SettingKey, String> placeholders = new EnumMap<>(Map.of(SettingKey.MASTER_PORT, "1"));
    if (servers.count != null) {
      placeholders.put(SettingKey.SERVERS, LocalPorts.LOOPBACK + ":1");
    }
    WorkerSettings settings = WorkerSettings.read(environments.get(0), placeholders);
    if (port != null && !settings.embeddedCoordinator()) {
      throw new IllegalArgumentException(
          "--port is for a coordinator that this command starts, but GRADWIRE_COORDINATOR names"
              + " another; leave out one of the two");
    }
    return new LocalJobLauncher(
        environments,
        settings,
        requestedPort(),
        FlagChecks.requireInRange("--restarts", restarts, 0, MAX_RESTARTS),
        servers.plan(settings.transport().link()));
  }

  private List<Map<String, String>> environments(ServerLaunchOptions servers) {
    int count = workerCount();
    SiteAssignment sites = siteCount == null ? null : new SiteAssignment(siteCount, count);
    List<String> linkOfEach =
        sites == null
            ? FlagChecks.parseLinks("--link", links, count, "workers")
            : FlagChecks.parseLinks("--link", links, sites.count(), "sites");
    String threads =
        Integer.toString(
            Math.max(1, Math.min(8, Runtime.getRuntime().availableProcessors() / count)));
    List<Map<String, String>> all = new ArrayList<>();
    for (int rank = 0; rank < count; rank++) {
      Map<String, String> variables = new HashMap<>(System.getenv());
      variables.put("RANK", Integer.toString(rank));
      variables.put("LOCAL_RANK", Integer.toString(rank));
      variables.put("WORLD_SIZE", Integer.toString(count));
      variables.put("MASTER_ADDR", LocalPorts.LOOPBACK);
      if (servers.consistency != null) {
        variables.put(SettingKey.CONSISTENCY.key(), servers.consistency().toString());
      }
      if (minMembers != null) {
        variables.put(
            "GRADWIRE_MIN_MEMBERS",
            Integer.toString(FlagChecks.requireInRange("--min-members", minMembers, 1, count)));
      }
      // The workers share this machine's cores, so limit the threads of ND4J, BLAS and gradwire.
      variables.putIfAbsent("OMP_NUM_THREADS", threads);
      variables.putIfAbsent("GRADWIRE_THREADS", threads);
      DJL_OFFLINE_VARIABLES.forEach(variables::putIfAbsent);
      if (!links.isEmpty()) {
        variables.put(
            SettingKey.LINK.key(), linkOfEach.get(sites == null ? rank : sites.indexOf(rank)));
      }
      if (sites != null) {
        variables.put(SettingKey.SITE.key(), sites.nameOf(rank));
      }
      if (siteLink != null) {
        variables.put(SettingKey.SITE_LINK.key(), LinkProfile.parse(siteLink).toString());
      }
      metrics.applyTo(variables, count);
      if (trace != null) {
        variables.put(SettingKey.TRACE.key(), trace.toAbsolutePath().toString());
      }
      all.add(variables);
    }
    return all;
  }

  /** The coordinator's port, or 0 for any free port. */
  private int requestedPort() {
    if (port != null) {
      return FlagChecks.requireInRange("--port", port, 1, HostPort.MAX_PORT);
    }
    String variable = EnvironmentVariables.current().getOrDefault("MASTER_PORT", "");
    return variable.isEmpty() ? 0 : WorkerSettings.parsePort(variable);
  }
}
