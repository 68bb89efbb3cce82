package io.gradwire.cli;

import io.gradwire.internal.membership.Journal;
import io.gradwire.internal.membership.ListeningCoordinator;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.transport.internal.TransportSettings;
import java.io.UncheckedIOException;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

/** The arguments that set the address on which a coordinator or relay listens. */
final class ListenOptions {
  @Parameters(
      arity = "0..1",
      paramLabel = "HOST:PORT",
      description = "Where to listen, in place of --bind and --port.")
  @Nullable String address;

  @Option(names = "--port", paramLabel = "PORT", description = "The port; 0 picks a free one.")
  @Nullable Integer port;

  @Option(names = "--bind", paramLabel = "HOST", description = "The local address to listen on.")
  @Nullable String bind;

  /** The address to listen on, with {@code defaults} supplying the parts that were not given. An empty host means every interface, and port 0 any free port. */
  Endpoint endpoint(Supplier<Endpoint> usual) {
    if (address != null) {
      if (port != null || bind != null) {
        throw new IllegalArgumentException(
            "the address is given twice; give HOST:PORT, or --bind and --port");
      }
      if (!address.matches("(\\[.*]|[^:]*):\\d+")) {
        throw new IllegalArgumentException(
            "the address is \"" + address + "\"; write host:port, :port or [IPv6]:port");
      }
      return Endpoint.parse("the address", address);
    }
    Endpoint given = Endpoint.parse("--bind", bind == null ? "" : bind);
    if (given.port() != 0) {
      throw new IllegalArgumentException(
          "--bind is \"" + bind + "\"; give the host alone, and the port with --port");
    }
    Endpoint other = usual.get();
    return new Endpoint(
        given.or(other.host(), 0).host(),
        port == null ? other.port() : Checks.within("--port", port, 0, Endpoint.MAX_PORT));
  }

  /** Starts a coordinator. If it cannot listen, the exception includes the remedy. */
  static ListeningCoordinator coordinator(
      Endpoint where, TransportSettings like, Journal journal, boolean logs) {
    try {
      return ListeningCoordinator.open(resolve(where), like, journal, logs);
    } catch (UncheckedIOException e) {
      throw Ports.withRemedy(e);
    }
  }

  static InetSocketAddress resolve(Endpoint where) {
    try {
      return where.resolve();
    } catch (UnknownHostException e) {
      throw new IllegalArgumentException(
          "the host \"" + where.host() + "\" does not resolve; give an address of this machine", e);
    }
  }
}
