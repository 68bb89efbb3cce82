package io.gradwire.transport.internal.relay;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import java.net.InetSocketAddress;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A worker's control connection to one relay. It reconnects with backoff, unless the relay has
 * rejected this worker.
 */
final class RelayConnection implements Connection.Listener {
  private static final Logger LOG = LoggerFactory.getLogger(RelayConnection.class);
  private static final int MAX_BACKOFF_TICKS = 20;

  final String name;
  private final InetSocketAddress address;
  private final RelayClient relayClient;
  private @Nullable Connection connection;
  private String lastError = "has not answered yet";
  private boolean shouldDial = true;
  private int failures;
  private int backoffTicks;

  RelayConnection(InetSocketAddress address, RelayClient relayClient) {
    this.address = address;
    this.relayClient = relayClient;
    name = Addresses.format(address);
  }

  /** Returns null while disconnected. */
  @Nullable Connection connection() {
    return connection;
  }

  /** Returns why the relay is disconnected, as a clause for an error message. */
  String describeError() {
    return "the relay " + name + " " + lastError;
  }

  void send(RelayMessage message) {
    if (connection != null) {
      message.sendOn(connection);
    }
  }

  void tick() {
    if (shouldDial && --backoffTicks < 0) {
      shouldDial = false;
      relayClient.connector().dialRelay(address, RelayMessage.HELLO_PAYLOAD.getBytes(UTF_8), this);
    }
  }

  @Override
  public void opened(Connection opened) {
    connection = opened;
    relayClient.onConnected(this);
  }

  @Override
  public void received(InboundMessage message) {
    RelayMessage relayMessage = RelayMessage.read(message);
    if (relayMessage != null) {
      failures = 0;
      relayClient.onMessage(this, relayMessage);
    }
  }

  @Override
  public void stalled(boolean isStalled) {
    if (isStalled && connection != null) {
      connection.abort();
    }
  }

  @Override
  public void closed(CloseReason closeReason, String reason) {
    boolean firstFailure = connection != null || failures == 0;
    connection = null;
    lastError = reason;
    shouldDial = closeReason != CloseReason.INCOMPATIBLE && closeReason != CloseReason.DENIED;
    backoffTicks = Math.min(MAX_BACKOFF_TICKS, failures++);
    if (!relayClient.isClosed() && (firstFailure || !shouldDial)) {
      LOG.warn(
          "{} the relay {}, which {}", shouldDial ? "Still trying" : "Giving up on", name, reason);
    }
    relayClient.onDisconnected(this);
  }

  void close() {
    shouldDial = false;
    if (connection != null) {
      connection.abort();
    }
  }
}
