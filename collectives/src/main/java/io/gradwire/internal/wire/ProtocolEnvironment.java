package io.gradwire.internal.wire;

import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.telemetry.TrainingProgress;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Reconnector;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.gradwire.transport.internal.trust.TrustConfig;
import io.netty.buffer.ByteBuf;
import java.time.Duration;
import java.util.Set;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.Consumer;

/**
 * The only access that a member's state machines have to the outside: connections, a clock and
 * randomness. Netty implements it in a worker, and a seeded model in the simulation. Listeners are
 * called one at a time, and never from inside a method of this interface or of a connection.
 */
public interface ProtocolEnvironment extends LinkProbeHooks {
  Duration MAX_REDIAL_PAUSE = Duration.ofMillis(500);

  /** Starts to connect. The listener is notified of success or failure. */
  void dial(
      HostPort address, ExpectedPeer expectedPeer, byte[] hello, Connection.Listener listener);

  /** Returns a reconnector that runs on this environment's clock and randomness. */
  default Reconnector newReconnector(Consumer<Connection.Listener> dialler) {
    return new Reconnector(dialler, this::nowNs, this::randomFraction, MAX_REDIAL_PAUSE);
  }

  default boolean hasRelays() {
    return false;
  }

  /**
   * Connects through a relay to the incarnation that holds this key. Requires {@link #hasRelays}.
   */
  default void dialThroughRelay(
      String key, long incarnation, byte[] hello, Connection.Listener listener) {
    throw new IllegalStateException("there is no relay");
  }

  /** Lets the workers with these keys dial this one. The set replaces the previous one. */
  default void allowKeys(Set<String> keys) {}

  default TrustConfig trust() {
    return TrustConfig.NONE;
  }

  ByteBuf allocate(int bytes);

  /** Returns a random number from 0 to 1. The simulation draws it from its seed. */
  default double randomFraction() {
    return ThreadLocalRandom.current().nextDouble();
  }

  /** Returns an incarnation number that no other worker has had. */
  long newIncarnation();

  /** Called just before a message of this length is sent to a peer. */
  default void beforeSend(int bytes) {}

  /** Returns how far this worker has trained, for the coordinator's status. */
  default TrainingProgress trainingProgress() {
    return TrainingProgress.NONE;
  }

  long bytesSent();

  long bytesReceived();
}
