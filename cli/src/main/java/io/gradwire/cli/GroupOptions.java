package io.gradwire.cli;

import io.gradwire.Communicator;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.settings.Environment;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.settings.Variable;
import io.gradwire.transport.internal.Link;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.EnumMap;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;

/** The flags that decide how a command runs: by starting local workers, or as one rank of a job. */
final class GroupOptions {
  private static final int MAX_RESTARTS = 1_000_000;

  @Option(
      names = "--workers",
      paramLabel = "N",
      description =
          "Start N processes on this machine. Without it, this process is the rank that RANK names,"
              + " or runs alone.")
  @Nullable Integer workers;

  @Option(
      names = "--link",
      paramLabel = "LINK",
      description =
          "Emulate each worker's link: 100mbit,50ms or up=20mbit,down=100mbit,rtt=50ms,jitter=5ms."
              + " Give it once, or once for each worker. With --sites it is the link that a site's"
              + " workers share to the other sites, given once or once for each site.")
  List<String> links = new ArrayList<>();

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
          "Continue after losing workers while at least N remain (default: GRADWIRE_MIN_MEMBERS, or all; 1"
              + " with servers).")
  @Nullable Integer minMembers;

  @Option(
      names = "--restarts",
      paramLabel = "N",
      description =
          "With --workers, restart each failed worker up to N times (default: 0).")
  int restarts;

  @Mixin MetricsOptions metrics = new MetricsOptions();

  @Option(
      names = "--trace",
      paramLabel = "FILE",
      description = "Write a timeline of every rank to this file, for Perfetto.")
  @Nullable Path trace;

  /** Whether this process is the launcher that starts the workers, and not a worker itself. */
  boolean startsWorkers() {
    return workers != null && !OwnWorkers.isWorker();
  }

  /** Runs the same command in each worker, and returns the job's exit status. */
  int runInWorkers(CommandSpec command) throws InterruptedException {
    return runInWorkers(command, job());
  }

  static int runInWorkers(CommandSpec command, LocalJob job) throws InterruptedException {
    return OwnWorkers.run(command.root().commandLine().getParseResult().originalArgs(), job);
  }

  /** Joins the job as one rank. */
  Communicator join() {
    return join(new ServerOptions());
  }

  Communicator join(ServerOptions servers) {
    Communicator.Builder builder = Communicator.builder();
    if (!OwnWorkers.isWorker()) {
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
        builder.minMembers(Checks.within("--min-members", minMembers, 1, Settings.MAX_SIZE));
      }
    }
    return builder.build();
  }

  int workerCount() {
    if (workers == null) {
      throw new IllegalArgumentException("say how many processes to start, with --workers N");
    }
    return Checks.within("--workers", workers, 1, Settings.MAX_SIZE);
  }

  /** Builds the job for {@code --workers}. Its settings are validated here, so that a mistake is reported once and not by every worker. */
  LocalJob job() {
    return job(new ServerOptions());
  }

  LocalJob job(ServerOptions servers) {
    List<Map<String, String>> environments = environments(servers);
    // The real ports are not known yet, so validate with placeholders.
    Map<Variable, String> standIns = new EnumMap<>(Map.of(Variable.MASTER_PORT, "1"));
    if (servers.count != null) {
      standIns.put(Variable.SERVERS, Ports.LOOPBACK + ":1");
    }
    Settings settings = Settings.read(environments.get(0), standIns);
    if (port != null && !settings.embedded()) {
      throw new IllegalArgumentException(
          "--port is for a coordinator that this command starts, but GRADWIRE_COORDINATOR names"
              + " another; leave out one of the two");
    }
    return new LocalJob(
        environments,
        settings,
        wantedPort(),
        Checks.within("--restarts", restarts, 0, MAX_RESTARTS),
        servers.plan(settings.transport().link()));
  }

  private List<Map<String, String>> environments(ServerOptions servers) {
    int count = workerCount();
    Sites sites = siteCount == null ? null : new Sites(siteCount, count);
    int ends = sites == null ? count : sites.count();
    if (links.size() > 1 && links.size() != ends) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "--link is given %d times for %d %s; give it once, or once for each",
              links.size(),
              ends,
              sites == null ? "workers" : "sites"));
    }
    String threads =
        Integer.toString(
            Math.max(1, Math.min(8, Runtime.getRuntime().availableProcessors() / count)));
    List<Map<String, String>> all = new ArrayList<>();
    for (int rank = 0; rank < count; rank++) {
      Map<String, String> variables = new HashMap<>(System.getenv());
      variables.put("RANK", Integer.toString(rank));
      variables.put("LOCAL_RANK", Integer.toString(rank));
      variables.put("WORLD_SIZE", Integer.toString(count));
      variables.put("MASTER_ADDR", Ports.LOOPBACK);
      if (servers.consistency != null) {
        variables.put(Variable.CONSISTENCY.key(), servers.consistency().toString());
      }
      if (minMembers != null) {
        variables.put(
            "GRADWIRE_MIN_MEMBERS",
            Integer.toString(Checks.within("--min-members", minMembers, 1, count)));
      }
      // The workers share this machine's cores, so limit the threads of ND4J, BLAS and gradwire.
      variables.putIfAbsent("OMP_NUM_THREADS", threads);
      variables.putIfAbsent("GRADWIRE_THREADS", threads);
      Main.QUIET_DJL.forEach(variables::putIfAbsent);
      if (!links.isEmpty()) {
        int end = sites == null ? rank : sites.indexOf(rank);
        variables.put("GRADWIRE_LINK", Link.parse(links.get(end % links.size())).toString());
      }
      if (sites != null) {
        variables.put(Variable.SITE.key(), sites.nameOf(rank));
      }
      if (siteLink != null) {
        variables.put(Variable.SITE_LINK.key(), Link.parse(siteLink).toString());
      }
      metrics.applyTo(variables, count);
      if (trace != null) {
        variables.put(Variable.TRACE.key(), trace.toAbsolutePath().toString());
      }
      all.add(variables);
    }
    return all;
  }

  /** The coordinator's port, or 0 for any free port. */
  private int wantedPort() {
    if (port != null) {
      return Checks.within("--port", port, 1, Endpoint.MAX_PORT);
    }
    String variable = Environment.current().getOrDefault("MASTER_PORT", "");
    return variable.isEmpty() ? 0 : Settings.port(variable);
  }
}
