package io.gradwire.internal.wire;

import io.gradwire.internal.settings.Endpoint;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.trust.Party;
import io.gradwire.transport.internal.trust.Trust;
import io.netty.buffer.ByteBuf;
import java.util.Set;

/**
 * All that a member's state machines know of the world: connections, a clock and chance. Netty
 * stands behind it in a worker, and a seeded model in the simulation. Listeners are called one at a
 * time, and never from inside a method of this interface or of a connection.
 */
public interface Network {
  /** Connects. The listener hears how it went. */
  void dial(Endpoint address, Party party, byte[] greeting, Connection.Listener listener);

  default boolean hasRelays() {
    return false;
  }

  /** Connects to an incarnation that holds this key, if {@link #hasRelays}. */
  default void dialThroughRelay(
      String key, long incarnation, byte[] greeting, Connection.Listener listener) {
    throw new IllegalStateException("there is no relay");
  }

  /** The workers of these keys may dial this one, in place of those named before. */
  default void expect(Set<String> keys) {}

  default Trust trust() {
    return Trust.NONE;
  }

  ByteBuf allocate(int bytes);

  /** A clock that stands still while this worker is frozen, so that no peer gets the blame. */
  long nowNs();

  /** A number that no other worker has had. */
  long newIncarnation();

  /** A message of this length is about to go to a peer. */
  default void sending(int bytes) {}

  /** Whether this worker wants the owners' shares of a dense exchange to follow the links. */
  default boolean measuresLinks() {
    return false;
  }

  /**
   * The traffic is about to take other paths, so the rates learned so far must not hold it back.
   */
  default void forgetRates() {}

  long bytesSent();

  long bytesReceived();
}
