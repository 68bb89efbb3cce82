package io.gradwire.cli.service;

import io.gradwire.cli.common.FlagChecks;
import io.gradwire.cli.process.LocalPorts;
import io.gradwire.internal.membership.CoordinatorServer;
import io.gradwire.internal.membership.ViewStore;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.transport.internal.TransportSettings;
import java.io.UncheckedIOException;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

/** The arguments that set the address on which a coordinator or relay listens. */
public final class ListenOptions {
  @Parameters(
      arity = "0..1",
      paramLabel = "HOST:PORT",
      description = "Where to listen, in place of --bind and --port.")
  @Nullable String address;

  @Option(names = "--port", paramLabel = "PORT", description = "The port; 0 picks a free one.")
  @Nullable Integer port;

  @Option(names = "--bind", paramLabel = "HOST", description = "The local address to listen on.")
  @Nullable String bind;

  /**
   * The address to listen on, with {@code defaults} supplying the parts that were not given. An
   * empty host means every interface, and port 0 any free port.
   */
  HostPort hostPort(Supplier<HostPort> defaults) {
    if (address != null) {
      if (port != null || bind != null) {
        throw new IllegalArgumentException(
            "the address is given twice; give HOST:PORT, or --bind and --port");
      }
      if (!address.matches("(\\[.*]|[^:]*):\\d+")) {
        throw new IllegalArgumentException(
            "the address is \"" + address + "\"; write host:port, :port or [IPv6]:port");
      }
      return HostPort.parse("the address", address);
    }
    HostPort given = HostPort.parse("--bind", bind == null ? "" : bind);
    if (given.port() != 0) {
      throw new IllegalArgumentException(
          "--bind is \"" + bind + "\"; give the host alone, and the port with --port");
    }
    HostPort fallback = defaults.get();
    return new HostPort(
        given.withDefaults(fallback.host(), 0).host(),
        port == null
            ? fallback.port()
            : FlagChecks.requireInRange("--port", port, 0, HostPort.MAX_PORT));
  }

  /** Starts a coordinator. If it cannot listen, the exception includes the remedy. */
  public static CoordinatorServer startCoordinator(
      HostPort listenAt, TransportSettings settings, ViewStore store, boolean logs) {
    try {
      return CoordinatorServer.standalone(resolve(listenAt), settings, store, logs);
    } catch (UncheckedIOException e) {
      throw LocalPorts.withRemedy(e);
    }
  }

  static InetSocketAddress resolve(HostPort listenAt) {
    try {
      return listenAt.resolve();
    } catch (UnknownHostException e) {
      throw new IllegalArgumentException(
          "the host \"" + listenAt.host() + "\" does not resolve; give an address of this machine",
          e);
    }
  }
}
