package io.gradwire.transport.internal;

import io.gradwire.transport.internal.trust.Party;
import io.gradwire.transport.internal.trust.Role;
import io.netty.buffer.ByteBuf;
import java.io.UncheckedIOException;
import java.net.InetSocketAddress;
import java.time.Duration;
import org.jspecify.annotations.Nullable;

/**
 * One worker's end of the network. Its methods may be called from any thread but its own, which is
 * whichever does its work at the moment; see {@link Crank}.
 */
public interface Transport extends AutoCloseable {
  /**
   * Accepts connections until the transport closes.
   *
   * @return the address with its port, which was chosen freely if it was 0
   * @throws UncheckedIOException if the address cannot be bound
   * @throws IllegalArgumentException if it is beyond loopback, and there is no secret or key
   */
  InetSocketAddress listen(InetSocketAddress address, Acceptor acceptor);

  /**
   * Connects and shakes hands, within twice the peer timeout. The greeting reaches the other side's
   * {@link Acceptor}. The listener hears how it went.
   *
   * <p>An unresolved address is looked up first, on another thread, and each of the host's
   * addresses is tried.
   */
  void dial(InetSocketAddress address, Party party, byte[] greeting, Connection.Listener listener);

  /** Takes the calls for a name that come through the relays, or for null no longer does. */
  void answerTo(long name, @Nullable Acceptor acceptor);

  /** Dials the worker of this key that answers to a name, through the fastest relay that has it. */
  void dialThroughRelay(String key, long name, byte[] greeting, Connection.Listener listener);

  TransportSettings settings();

  /** Runs a task on the transport's thread again and again, until the transport closes. */
  void every(Duration pause, Runnable task);

  /**
   * Takes a buffer for {@link Connection#send} from the pool.
   *
   * @throws IllegalStateException if direct memory has run out
   */
  ByteBuf allocate(int bytes);

  /**
   * The traffic is about to take other paths, so the rates learned so far must not hold it back.
   */
  void forgetRates();

  /** How a thread that waits for this transport's messages may fetch them itself. */
  Crank crank();

  /** All that has been written to sockets. */
  long bytesSent();

  /**
   * All that has been sent to peers that name a site other than ours. A message counts as soon as
   * it is queued.
   */
  long siteBytesSent();

  /** All that has been read from sockets. */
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

  /** Takes incoming connections. It runs on the transport's thread, and must not block. */
  interface Acceptor {
    /** A peer of this job and protocol has shaken hands. */
    Connection.Listener accepted(Connection connection, byte[] greeting);

    /**
     * What it serves as. A worker lets in whom it {@link #expects}, and any other its allow-list.
     */
    default Role role() {
      return Role.WORKER;
    }

    /** Whether the coordinator has vouched for a key. */
    default boolean expects(String key) {
      return false;
    }

    /** A worker of another job, protocol, secret or key was turned away. */
    default void refused(String reason) {}

    /** The same for a dialler with no right to be here, which anyone could be. */
    default void barred(String reason) {
      refused(reason);
    }

    /** How many connections the transport may have before a new one gets only the least window. */
    default int roomyConnections() {
      return Integer.MAX_VALUE;
    }

    /** Whether a peer that names no job may come in with this greeting. */
    default boolean isOpenToAll(byte[] greeting) {
      return false;
    }
  }
}
