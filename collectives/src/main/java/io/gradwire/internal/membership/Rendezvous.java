package io.gradwire.internal.membership;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.settings.Settings;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Transport;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.security.SecureRandom;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.function.IntFunction;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The outcome of forming a group: its view, and a connection to each other member, by rank. */
public record Rendezvous(Roster roster, Map<Integer, Connection> connections) {
  private static final Logger LOG = LoggerFactory.getLogger(Rendezvous.class);

  /** The group of a worker that has no peers. */
  public static Rendezvous alone() {
    return new Rendezvous(
        new Roster(1, List.of(new Applicant(0, 0, new Endpoint("localhost", 0)))), Map.of());
  }

  /** Hosts the coordinator if this is rank 0, joins, and connects to every member. */
  public static Rendezvous form(
      Settings settings, Transport transport, IntFunction<Connection.Listener> listeners)
      throws InterruptedException {
    Endpoint master = settings.master();
    // A name that resolves to loopback here may be a real address to the others.
    Endpoint bind = settings.bind().or(master.isLoopback() ? master.host() : "", 0);
    if (!bind.isLoopback()) {
      LOG.warn(
          "Listening beyond loopback without encryption or authentication; use a network that you"
              + " trust");
    }
    Endpoint coordinator = master;
    if (settings.rank() == 0) {
      listen(
          transport,
          new Endpoint(bind.host(), master.port()),
          new CoordinatorServer(settings.size()),
          "stop what holds the port, or choose another MASTER_PORT");
      coordinator =
          new Endpoint(
              bind.isWildcard() ? InetAddress.getLoopbackAddress().getHostAddress() : bind.host(),
              master.port());
    }
    long incarnation = new SecureRandom().nextLong();
    Mesh mesh =
        new Mesh(new Applicant(settings.rank(), incarnation, bind), settings.size(), listeners);
    int port = listen(transport, bind, mesh, "choose another GRADWIRE_BIND");
    Endpoint advertised = settings.advertise().or(bind.isWildcard() ? "" : bind.host(), port);

    Membership membership =
        new CoordinatorClient(transport, coordinator, settings.size(), settings.joinTimeout());
    Roster roster =
        membership.join(new Applicant(settings.rank(), incarnation, advertised), mesh::left);
    // Everyone dials on getting the view, and a dial ends within two peer timeouts.
    Duration dialling = settings.transport().peerTimeout().multipliedBy(2).plusSeconds(5);
    return new Rendezvous(roster, mesh.connect(transport, roster, dialling));
  }

  private static int listen(
      Transport transport, Endpoint where, Transport.Acceptor acceptor, String remedy) {
    try {
      return transport.listen(where.resolve(), acceptor).getPort();
    } catch (UnknownHostException e) {
      throw new IllegalArgumentException(
          "GRADWIRE_BIND \""
              + where.host()
              + "\" does not resolve; give an address of this machine",
          e);
    } catch (UncheckedIOException e) {
      throw new UncheckedIOException(e.getMessage() + "; " + remedy, requireNonNull(e.getCause()));
    }
  }
}
