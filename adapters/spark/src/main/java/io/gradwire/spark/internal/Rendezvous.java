package io.gradwire.spark.internal;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.internal.membership.Journal;
import io.gradwire.internal.membership.ListeningCoordinator;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.settings.Variable;
import io.gradwire.transport.internal.TransportSettings;
import java.io.IOException;
import java.io.Serializable;
import java.io.UncheckedIOException;
import java.net.UnknownHostException;
import java.util.Locale;
import java.util.Map;
import org.apache.spark.SparkConf;

/** The coordinator of one attempt, which runs in the Spark driver. It binds its port before any task learns the number, so there is no race for a free port. */
final class Rendezvous implements AutoCloseable {
  private static final String PORT = "spark.gradwire.port";

  /** The address and secret that a task needs to join. It is not a record, whose {@code toString} would show the secret: Spark prints the objects that lead to one that it cannot serialize. */
  static final class Ticket implements Serializable {
    private final String host;
    private final int port;
    private final String secret;

    private Ticket(String host, int port, String secret) {
      this.host = host;
      this.port = port;
      this.secret = secret;
    }

    Communicator join(Communicator.Builder builder) {
      return builder.coordinator(host, port).secret(secret).build();
    }
  }

  private final ListeningCoordinator coordinator;
  private final Ticket ticket;

  /** Listens on the driver's address. {@code previousAttempts} is the number of attempts before this one. */
  Rendezvous(SparkConf conf, int earlier, String secret) {
    String host = Endpoint.parse("spark.driver.host", conf.get("spark.driver.host")).host();
    String bind = conf.get("spark.driver.bindAddress", host);
    // Each attempt has its own port, so that a leftover worker of an earlier attempt cannot reach
    // this one.
    int first = conf.getInt(PORT, 0);
    int port = first == 0 ? 0 : first + earlier;
    if (port < 0 || port > Endpoint.MAX_PORT) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s is %d; give a port with room for every attempt above it, or 0 for any",
              PORT,
              first));
    }
    // Accept any job name, because only the tasks know it. The attempt's secret keeps other workers
    // out.
    TransportSettings settings =
        Settings.readService(System.getenv(), Map.of(Variable.SECRET, secret)).forAnyJob();
    try {
      coordinator =
          ListeningCoordinator.open(
              new Endpoint(bind, port).resolve(), settings, Journal.NONE, false);
      ticket = new Ticket(host, coordinator.server().port(), secret);
    } catch (UnknownHostException | UncheckedIOException e) {
      throw new UncheckedIOException(
          String.format(
              Locale.ROOT,
              "the driver has no port for the coordinator: %s; check spark.driver.bindAddress, or"
                  + " choose another %s",
              e.getMessage(),
              PORT),
          e instanceof IOException own ? own : (IOException) requireNonNull(e.getCause()));
    }
  }

  Ticket ticket() {
    return ticket;
  }

  @Override
  public void close() {
    coordinator.close();
  }
}
