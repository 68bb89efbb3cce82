package io.gradwire.internal.membership;

import io.gradwire.internal.probe.ProbeResponder;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.trust.PeerRole;
import java.util.Arrays;
import java.util.function.Consumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Makes a port that of a coordinator: it admits the keys on the allow-list, and status queries and
 * probes that name no job.
 *
 * @param onRejection is told of each authorized worker that was turned away
 */
public record CoordinatorPort(Transport.Acceptor connections, Consumer<String> onRejection)
    implements Transport.Acceptor {
  private static final Logger LOG = LoggerFactory.getLogger(CoordinatorPort.class);

  @Override
  public Connection.Listener accepted(Connection connection, byte[] hello) {
    return connections.accepted(connection, hello);
  }

  @Override
  public PeerRole role() {
    return PeerRole.COORDINATOR;
  }

  @Override
  public boolean allowsWithoutJob(byte[] hello) {
    return Arrays.equals(hello, new CoordinatorMessage.StatusRequest().encode())
        || ProbeResponder.isProbe(hello);
  }

  @Override
  public void refused(String reason) {
    LOG.warn("Turned away {}", reason);
    onRejection.accept(reason);
  }

  /**
   * Only logs: an unauthenticated peer must not be able to shorten the wait of a group that is
   * forming.
   */
  @Override
  public void unauthorized(String reason) {
    LOG.warn("Turned away {}", reason);
  }
}
