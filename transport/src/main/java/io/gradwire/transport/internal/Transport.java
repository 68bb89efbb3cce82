package io.gradwire.transport.internal;

import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.gradwire.transport.internal.trust.PeerRole;
import io.netty.buffer.ByteBuf;
import java.net.InetSocketAddress;
import java.time.Duration;
import org.jspecify.annotations.Nullable;

/**
 * One process's network endpoint: it listens, dials, and owns the resulting connections. Its
 * methods may be called from any thread except the transport's thread, which is whichever thread is
 * running its I/O at the moment; see {@link BusyPoller}.
 */
public interface Transport extends AutoCloseable {
  /**
   * Accepts connections until the transport closes.
   *
   * @return the bound address, with the chosen port if port 0 was requested
   * @throws ListenFailedException if the address cannot be bound
   * @throws IllegalArgumentException if the address is not loopback, and there is no secret or key
   */
  InetSocketAddress listen(InetSocketAddress address, Acceptor acceptor);

  /**
   * Connects and completes the handshake, within twice the peer timeout. The hello payload is
   * passed to the other side's {@link Acceptor}, and the outcome to the listener.
   *
   * <p>An unresolved address is first looked up on another thread, and each of the host's addresses
   * is tried.
   */
  void dial(
      InetSocketAddress address,
      ExpectedPeer expectedPeer,
      byte[] helloPayload,
      Connection.Listener listener);

  /**
   * Registers an ID at the relays and accepts the connections dialled to it. A null acceptor
   * unregisters the ID.
   */
  void listenViaRelays(long relayId, @Nullable Acceptor acceptor);

  /**
   * Dials the worker that has this key and has registered this ID, through the fastest relay that
   * knows it.
   */
  void dialThroughRelay(
      String key, long relayId, byte[] helloPayload, Connection.Listener listener);

  TransportSettings settings();

  /** Runs a task periodically on the transport's thread, until the transport closes. */
  void schedulePeriodic(Duration interval, Runnable task);

  /**
   * Allocates a pooled buffer for {@link Connection#send}.
   *
   * @throws IllegalStateException if direct memory has run out
   */
  ByteBuf allocate(int bytes);

  /**
   * Discards the measured link rates. Call it before the traffic pattern changes, so that old
   * estimates do not throttle the new paths.
   */
  void resetRateEstimates();

  /** Returns the poller with which a waiting thread can run this transport's I/O itself. */
  BusyPoller busyPoller();

  /** Returns the total bytes written to sockets. */
  long bytesSent();

  /**
   * Returns the total bytes sent to peers in a different, named site. A message counts as soon as
   * it is queued.
   */
  long crossSiteBytesSent();

  /** Returns the total bytes read from sockets. */
  long bytesReceived();

  /**
   * Closes every connection as {@link Connection#close} does, waits up to {@code linger} for that,
   * and then frees every port, thread and buffer.
   */
  void close(Duration linger);

  @Override
  default void close() {
    close(Duration.ZERO);
  }

  /** Handles incoming connections. It runs on the transport's thread, and must not block. */
  interface Acceptor {
    /** Called when a peer of this job and protocol has completed the handshake. */
    Connection.Listener accepted(Connection connection, byte[] helloPayload);

    /**
     * Returns the role of this listener. A worker admits the keys for which {@link #isKnownKey} is
     * true; other roles admit the keys on their allow-list.
     */
    default PeerRole role() {
      return PeerRole.WORKER;
    }

    /** Returns whether the coordinator has announced this key as a peer's. */
    default boolean isKnownKey(String key) {
      return false;
    }

    /** Called when a worker with a different job, protocol, secret or key is rejected. */
    default void refused(String reason) {}

    /**
     * Called in place of {@link #refused} when the rejected peer is not authorized, and so could be
     * anyone.
     */
    default void unauthorized(String reason) {
      refused(reason);
    }

    /**
     * Returns how many connections the transport may have before new ones get only the minimum
     * window.
     */
    default int maxFullWindowConnections() {
      return Integer.MAX_VALUE;
    }

    /** Returns whether a peer that names no job may connect with this hello payload. */
    default boolean allowsWithoutJob(byte[] helloPayload) {
      return false;
    }
  }
}
