package io.gradwire.internal.group;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.Charter;
import io.gradwire.internal.membership.Coordinator;
import io.gradwire.internal.membership.CoordinatorClient;
import io.gradwire.internal.membership.CoordinatorServer;
import io.gradwire.internal.membership.Journal;
import io.gradwire.internal.membership.Solitude;
import io.gradwire.internal.protocol.Estate;
import io.gradwire.internal.protocol.Participant;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.wire.Network;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Transport;
import io.netty.buffer.ByteBuf;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.security.SecureRandom;
import java.time.Duration;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A member's end of the real network: its transport, its port, and the coordinator if it is the
 * host.
 */
final class Station implements Network {
  /** How long a member that has failed waits for the others to hear why. */
  static final Duration LAST_WORDS = Duration.ofSeconds(1);

  private static final Logger LOG = LoggerFactory.getLogger(Station.class);

  /** A longer gap between two looks at the clock means that this worker stood still. */
  private static final long MAX_GAP_NS = 10 * Participant.TICK_NS;

  /** How long closing waits for the other members before the coordinator goes on alone. */
  private static final Duration COMPANY = Duration.ofSeconds(2);

  private final Inbox inbox = new Inbox();

  /** A world of one has none. */
  private final @Nullable Transport transport;

  private final SecureRandom random = new SecureRandom();
  private @Nullable CoordinatorServer coordinator;
  private @Nullable Participant participant;
  private long lookedNs = System.nanoTime();
  private long nowNs;

  Station(@Nullable Transport transport) {
    this.transport = transport;
  }

  Inbox inbox() {
    return inbox;
  }

  /** Hosts the coordinator if that falls to this worker, listens for peers, and applies. */
  Participant open(Settings settings, Estate estate) {
    Charter charter = Charter.of(settings);
    if (transport == null) {
      return new Participant(
          charter, this, estate, Solitude.authority(), 0, new Endpoint("localhost", 0));
    }
    Endpoint where = settings.coordinator();
    // A name that resolves to loopback here may be a real address to the others.
    Endpoint bind = settings.bind().or(where.isLoopback() ? where.host() : "", 0);
    if (!bind.isLoopback()) {
      LOG.warn(
          "Listening beyond loopback without encryption or authentication; use a network that you"
              + " trust");
    }
    if (settings.embedded() && settings.rank() == 0) {
      host(settings, charter, new Endpoint(bind.host(), where.port()));
      String host =
          bind.isWildcard() ? InetAddress.getLoopbackAddress().getHostAddress() : bind.host();
      charter =
          new Charter(
              charter.terms(),
              new Endpoint(host, where.port()),
              true,
              charter.peerTimeoutNs(),
              charter.joinTimeoutNs(),
              charter.site());
    }
    if (settings.embedded() && settings.isElastic()) {
      LOG.warn(
          "This job can lose any worker but rank 0, which holds its coordinator; to survive that"
              + " too, run gradwire coordinator and set GRADWIRE_COORDINATOR");
    }
    Transport.Acceptor door =
        inbox.acceptor(
            (connection, greeting) -> requireNonNull(participant).accepted(connection, greeting));
    int port =
        listen(
            bind,
            address -> requireNonNull(transport).listen(address, door).getPort(),
            "choose another GRADWIRE_BIND");
    Endpoint advertised = settings.advertise().or(bind.isWildcard() ? "" : bind.host(), port);
    participant =
        new Participant(
            charter,
            this,
            estate,
            CoordinatorClient.authority(charter, this),
            settings.rank(),
            advertised);
    return participant;
  }

  private void host(Settings settings, Charter charter, Endpoint where) {
    coordinator =
        listen(
            where,
            address ->
                new CoordinatorServer(
                    Coordinator.embedded(charter.terms(), Journal.NONE),
                    settings.transport().job(),
                    requireNonNull(transport),
                    address,
                    false),
            "stop what holds the port, or choose another MASTER_PORT");
  }

  private static <T> T listen(
      Endpoint where, Function<InetSocketAddress, T> listener, String remedy) {
    try {
      return listener.apply(where.resolve());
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

  @Override
  public void dial(Endpoint address, byte[] greeting, Connection.Listener listener) {
    Connection.Listener relay = inbox.relay(listener);
    try {
      requireNonNull(transport).dial(address.resolve(), greeting, relay);
    } catch (UnknownHostException e) {
      relay.closed(Ending.UNREACHABLE, "has a host name that does not resolve");
    }
  }

  @Override
  public ByteBuf allocate(int bytes) {
    return requireNonNull(transport).allocate(bytes);
  }

  @Override
  public long nowNs() {
    long realNs = System.nanoTime();
    nowNs += Math.min(realNs - lookedNs, MAX_GAP_NS);
    lookedNs = realNs;
    return nowNs;
  }

  @Override
  public long newIncarnation() {
    return random.nextLong();
  }

  @Override
  public long bytesSent() {
    return transport == null ? 0 : transport.bytesSent();
  }

  @Override
  public long bytesReceived() {
    return transport == null ? 0 : transport.bytesReceived();
  }

  long siteBytesSent() {
    return transport == null ? 0 : transport.siteBytesSent();
  }

  /**
   * Frees the network, after waiting up to {@code linger} for the peers to have our last words.
   *
   * @param outlives whether a coordinator must go on serving the other members. If they take long
   *     it does so on a thread that keeps the JVM alive.
   */
  void close(Duration linger, boolean outlives) {
    inbox.close();
    Transport network = transport;
    CoordinatorServer server = coordinator;
    if (network == null) {
      return;
    }
    if (!outlives || server == null || outlive(server, COMPANY)) {
      network.close(linger);
      return;
    }
    LOG.info("Rank 0 has left, but its coordinator serves the others until they have too");
    Thread rest =
        new Thread(
            () -> {
              boolean done = false;
              while (!done && !Thread.currentThread().isInterrupted()) {
                done = outlive(server, COMPANY);
              }
              network.close(LAST_WORDS);
            },
            "gradwire-coordinator");
    rest.setDaemon(false);
    rest.start();
  }

  private static boolean outlive(CoordinatorServer server, Duration timeout) {
    try {
      return server.outlive(timeout);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      return false;
    }
  }
}
