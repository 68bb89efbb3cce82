package io.gradwire.transport.internal.relay;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.ErrorText;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.Reconnector;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.concurrent.ThreadLocalRandom;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A worker's control connection to one relay. It reconnects with backoff, unless the relay has
 * rejected this worker.
 */
final class RelayControlConnection implements Connection.Listener {
  private static final Logger LOG = LoggerFactory.getLogger(RelayControlConnection.class);
  private static final Duration MAX_REDIAL_PAUSE = Duration.ofSeconds(2);

  final String name;
  private final RelayClient relayClient;
  private final Reconnector reconnector;
  private String lastError = "has not answered yet";
  private boolean shouldDial = true;
  private boolean warned;

  RelayControlConnection(InetSocketAddress address, RelayClient relayClient) {
    this.relayClient = relayClient;
    name = ErrorText.address(address);
    byte[] hello = RelayMessage.HELLO_PAYLOAD.getBytes(UTF_8);
    reconnector =
        new Reconnector(
            attempt -> relayClient.connector().dialRelay(address, hello, attempt),
            System::nanoTime,
            () -> ThreadLocalRandom.current().nextDouble(),
            MAX_REDIAL_PAUSE);
  }

  /** Returns null while disconnected. */
  @Nullable Connection connection() {
    return reconnector.connection();
  }

  /** Returns why the relay is disconnected, as a clause for an error message. */
  String describeError() {
    return "the relay " + name + " " + lastError;
  }

  void send(RelayMessage message) {
    Connection connection = connection();
    if (connection != null) {
      message.sendOn(connection);
    }
  }

  void tick() {
    if (shouldDial && reconnector.isDue()) {
      reconnector.dial(this);
    }
  }

  @Override
  public void opened(Connection opened) {
    warned = false;
    relayClient.onConnected(this);
  }

  @Override
  public void received(InboundMessage message) {
    RelayMessage relayMessage = RelayMessage.read(message);
    if (relayMessage != null) {
      reconnector.resetBackoff();
      relayClient.onMessage(this, relayMessage);
    }
  }

  @Override
  public void stalled(boolean isStalled) {
    if (isStalled) {
      reconnector.abort();
      closed(CloseReason.BROKEN, "has gone silent");
    }
  }

  @Override
  public void closed(CloseReason closeReason, String reason) {
    lastError = reason;
    shouldDial = closeReason != CloseReason.INCOMPATIBLE && closeReason != CloseReason.DENIED;
    if (!warned || !shouldDial) {
      warned = true;
      LOG.warn(
          "{} the relay {}, which {}", shouldDial ? "Still trying" : "Giving up on", name, reason);
    }
    relayClient.onDisconnected(this);
  }

  void close() {
    shouldDial = false;
    reconnector.abort();
    relayClient.onDisconnected(this);
  }
}
