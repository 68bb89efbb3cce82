package io.gradwire.cli.service;

import io.gradwire.cli.common.FlagChecks;
import io.gradwire.cli.common.MetricsOptions;
import io.gradwire.cli.process.LocalPorts;
import io.gradwire.internal.settings.EnvironmentVariables;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.metrics.internal.MetricsServer;
import io.gradwire.server.ParameterServer;
import io.gradwire.transport.internal.LinkProfile;
import io.gradwire.transport.internal.ListenFailedException;
import io.gradwire.transport.internal.UnitParser;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletionException;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

/** The command {@code gradwire server}. */
@Command(
    name = "server",
    sortOptions = false,
    description =
        "Run a parameter server, which holds one range of each tensor for workers to push and"
            + " pull.")
public final class ServerCommand implements Callable<Integer> {
  /** Extracts the port from the line that the server prints once it is listening. */
  public static final Pattern LISTENING_LINE =
      Pattern.compile(" listens on \\S+:(\\d+) and keeps ");

  private static final int DEFAULT_PORT = 29_600;

  @Spec CommandSpec spec;

  @Option(
      names = "--bind",
      paramLabel = "HOST[:PORT]",
      description = "Where to listen (default: GRADWIRE_BIND, or loopback).")
  @Nullable String bind;

  @Option(
      names = "--port",
      paramLabel = "PORT",
      description = "The port; 0 picks a free one (default: that of --bind, or 29600).")
  @Nullable Integer port;

  @Option(
      names = "--state",
      paramLabel = "DIR",
      description = "Store every acknowledged push in this folder, and recover from it at start.")
  @Nullable Path state;

  @Option(
      names = "--job",
      paramLabel = "NAME",
      description = "The job to serve (default: GRADWIRE_JOB, or \"default\").")
  @Nullable String job;

  @Option(
      names = "--max-tensors",
      paramLabel = "N",
      description = "The maximum number of tensors (default: 1024).")
  @Nullable Integer maxTensors;

  @Option(
      names = "--max-bytes",
      paramLabel = "BYTES",
      description = "The memory limit for tensors, such as 2G (default: half of the heap).")
  @Nullable String maxBytes;

  @Option(
      names = "--max-clients",
      paramLabel = "N",
      description =
          "The maximum number of clients, each counted once for each tensor it has open (default:"
              + " 4096).")
  @Nullable Integer maxClients;

  @Option(
      names = "--buffer-bytes",
      paramLabel = "BYTES",
      description =
          "The memory for queued pushes; the rest spill to files (default: 1G, or an eighth of the"
              + " heap if less).")
  @Nullable String bufferBytes;

  @Option(
      names = "--peer-timeout",
      paramLabel = "TIME",
      description =
          "How long a worker may send nothing before it is dropped (default: GRADWIRE_PEER_TIMEOUT,"
              + " or 30s).")
  @Nullable String peerTimeout;

  @Option(
      names = "--link",
      paramLabel = "LINK",
      description = "Emulate this server's link, such as 100mbit,50ms (default: GRADWIRE_LINK).")
  @Nullable String link;

  @Mixin MetricsOptions metrics;

  @Override
  public Integer call() {
    HostPort listenAt = hostPort(EnvironmentVariables.current());
    String name =
        job == null ? EnvironmentVariables.current().getOrDefault(SettingKey.JOB.key(), "") : job;
    try (ParameterServer server = start(builder(), listenAt);
        MetricsServer metricsServer = metrics.serve(server::bytesSent, server::bytesReceived)) {
      Runtime.getRuntime().addShutdownHook(new Thread(server::close));
      spec.commandLine()
          .getOut()
          .printf(
              Locale.ROOT,
              "The parameter server of job \"%s\" listens on %s and keeps %s%n",
              name.isBlank() ? "default" : name.strip(),
              new HostPort(listenAt.host(), server.port()),
              state == null
                  ? "its tensors only in memory"
                  : "its state in " + state.toAbsolutePath());
      server.stopped().join();
      return 0;
    } catch (CompletionException e) {
      Throwable cause = Objects.requireNonNullElse(e.getCause(), e);
      throw new IllegalStateException(
          "the server has stopped (" + cause.getMessage() + "); start it again once that is fixed",
          cause);
    }
  }

  /** The address to listen on. Port 0 means any free port. */
  HostPort hostPort(Map<String, String> environment) {
    String text = bind == null ? environment.getOrDefault(SettingKey.BIND.key(), "").strip() : bind;
    HostPort given =
        HostPort.parse(bind == null ? SettingKey.BIND.key() : "--bind", text)
            .withDefaults(LocalPorts.LOOPBACK, 0);
    boolean hasPort = text.matches("(\\[.*]|[^:]*):\\d+");
    if (port == null) {
      return hasPort ? given : given.withDefaults("", DEFAULT_PORT);
    }
    if (hasPort && bind != null) {
      throw new IllegalArgumentException(
          "the port is given twice; give it in --bind or with --port");
    }
    return new HostPort(
        given.host(), FlagChecks.requireInRange("--port", port, 0, HostPort.MAX_PORT));
  }

  private ParameterServer.Builder builder() {
    ParameterServer.Builder builder = ParameterServer.builder();
    if (job != null) {
      if (job.isBlank()) {
        throw new IllegalArgumentException("--job is empty; give the workers' GRADWIRE_JOB");
      }
      builder.job(job);
    }
    if (maxTensors != null) {
      builder.maxTensors(
          FlagChecks.requireInRange("--max-tensors", maxTensors, 1, Integer.MAX_VALUE));
    }
    if (maxClients != null) {
      builder.maxClients(
          FlagChecks.requireInRange("--max-clients", maxClients, 1, Integer.MAX_VALUE));
    }
    if (maxBytes != null) {
      long limit = UnitParser.parseBytes("--max-bytes", maxBytes);
      if (limit == 0) {
        throw new IllegalArgumentException(
            "--max-bytes is 0; give the memory that tensors may take, such as 2G");
      }
      builder.maxBytes(limit);
    }
    if (bufferBytes != null) {
      builder.bufferBytes(UnitParser.parseBytes("--buffer-bytes", bufferBytes));
    }
    if (peerTimeout != null) {
      builder.peerTimeout(
          FlagChecks.parseDuration(
              "--peer-timeout", peerTimeout, Duration.ofMillis(1), Duration.ofDays(365)));
    }
    if (link != null) {
      builder.link(LinkProfile.parse(link).toString());
    }
    if (state != null) {
      FlagChecks.requireWritable("--state", state);
      builder.state(state);
    }
    return builder;
  }

  private static ParameterServer start(ParameterServer.Builder builder, HostPort listenAt) {
    try {
      return builder.bind(listenAt.toString()).start();
    } catch (ListenFailedException e) {
      throw LocalPorts.withRemedy(e);
    }
  }
}
