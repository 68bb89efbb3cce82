package io.gradwire.transport.internal;

import io.netty.buffer.ByteBuf;
import java.net.InetSocketAddress;

/**
 * Carries messages to and from one peer on a few {@linkplain StreamId streams}, each ordered and
 * flow-controlled by itself. Any thread may use it.
 */
public interface Connection {
  /** The maximum size of a message. Senders must split longer data into chunks. */
  int MAX_MESSAGE_BYTES = 256 * 1024 + 256;

  /** The size of the frame header that the transport adds to each message. */
  int FRAMING_BYTES = 4;

  /**
   * Returns whether another message may be sent on a stream: its window has room, and its send
   * queue is short. After it returns false, {@link Listener#writable} is called when there is room
   * again.
   */
  boolean isWritable(StreamId stream);

  /** Returns whether the main stream is writable. */
  default boolean isWritable() {
    return isWritable(StreamId.MAIN);
  }

  /**
   * Queues a message and takes ownership of the buffer. Never blocks, and drops the message if the
   * connection has closed. While the stream is not writable, send only small control messages: the
   * peer disconnects a sender that exceeds a window by four maximum-size messages.
   */
  void send(StreamId stream, ByteBuf message);

  /** Queues a message on the main stream. */
  default void send(ByteBuf message) {
    send(StreamId.MAIN, message);
  }

  /**
   * Starts writing the queued messages. A thread that is polling with the {@link BusyPoller} may do
   * the I/O and run listeners inside this call, so it must not hold a lock that listeners take.
   */
  void flush();

  /**
   * Closes gracefully: sends the queued messages of all streams and a BYE frame. The connection
   * ends when the peer has read them.
   */
  void close();

  /** Closes immediately without notifying the peer, like a network failure. */
  void abort();

  InetSocketAddress remoteAddress();

  /** Returns the fingerprint of the peer's authenticated key, or an empty string without TLS. */
  default String key() {
    return "";
  }

  /** Returns the name of the relay in use, or an empty string for a direct connection. */
  default String relay() {
    return "";
  }

  /**
   * Receives the events of one connection. It runs on the transport's thread, and must not block.
   */
  interface Listener {
    /** Called first on a dialled connection, if its handshake succeeds. */
    default void opened(Connection connection) {}

    /** Delivers a message, which the listener must close. */
    void received(InboundMessage message);

    default void writable() {}

    /**
     * Called with true when the peer has been silent for half the peer timeout, and with false when
     * it sends again.
     */
    default void stalled(boolean isStalled) {}

    /**
     * Called last, after every received message has been delivered. If a dial fails, it is the only
     * call.
     *
     * @param reason a phrase that follows the peer's name, such as "closed its connection"
     */
    void closed(CloseReason closeReason, String reason);
  }
}
