package io.gradwire.spark.internal;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.internal.membership.CoordinatorServer;
import io.gradwire.internal.membership.ViewStore;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.transport.internal.TransportSettings;
import java.io.IOException;
import java.io.Serializable;
import java.io.UncheckedIOException;
import java.net.UnknownHostException;
import java.util.Locale;
import java.util.Map;
import org.apache.spark.SparkConf;

/**
 * The coordinator of one attempt, which runs in the Spark driver. It binds its port before any task
 * learns the number, so there is no race for a free port.
 */
final class SparkAttemptCoordinator implements AutoCloseable {
  private static final String PORT_KEY = "spark.gradwire.port";

  /**
   * The address and secret that a task needs to join. It is not a record, whose {@code toString}
   * would show the secret: Spark prints the objects that lead to one that it cannot serialize.
   */
  static final class JoinInfo implements Serializable {
    private final String host;
    private final int port;
    private final String secret;

    private JoinInfo(String host, int port, String secret) {
      this.host = host;
      this.port = port;
      this.secret = secret;
    }

    Communicator join(Communicator.Builder builder) {
      return builder.coordinator(host, port).secret(secret).build();
    }
  }

  private final CoordinatorServer coordinator;
  private final JoinInfo joinInfo;

  /**
   * Listens on the driver's address. {@code previousAttempts} is the number of attempts before this
   * one.
   */
  SparkAttemptCoordinator(SparkConf conf, int previousAttempts, String secret) {
    String host = HostPort.parse("spark.driver.host", conf.get("spark.driver.host")).host();
    String bind = conf.get("spark.driver.bindAddress", host);
    // Each attempt has its own port, so that a leftover worker of an earlier attempt cannot reach
    // this one.
    int firstPort = conf.getInt(PORT_KEY, 0);
    int port = firstPort == 0 ? 0 : firstPort + previousAttempts;
    if (port < 0 || port > HostPort.MAX_PORT) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s is %d; give a port with room for every attempt above it, or 0 for any",
              PORT_KEY,
              firstPort));
    }
    // Accept any job name, because only the tasks know it. The attempt's secret keeps other workers
    // out.
    TransportSettings settings =
        WorkerSettings.readForService(System.getenv(), Map.of(SettingKey.SECRET, secret))
            .forAnyJob();
    try {
      coordinator =
          CoordinatorServer.standalone(
              new HostPort(bind, port).resolve(), settings, ViewStore.NONE, false);
      joinInfo = new JoinInfo(host, coordinator.port(), secret);
    } catch (UnknownHostException | UncheckedIOException e) {
      throw new UncheckedIOException(
          String.format(
              Locale.ROOT,
              "the driver has no port for the coordinator: %s; check spark.driver.bindAddress, or"
                  + " choose another %s",
              e.getMessage(),
              PORT_KEY),
          e instanceof IOException io ? io : (IOException) requireNonNull(e.getCause()));
    }
  }

  JoinInfo joinInfo() {
    return joinInfo;
  }

  @Override
  public void close() {
    coordinator.close();
  }
}
