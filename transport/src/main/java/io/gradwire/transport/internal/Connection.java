package io.gradwire.transport.internal;

import io.netty.buffer.ByteBuf;
import java.net.InetSocketAddress;

/** An ordered stream of messages to and from one peer. Any thread may use it. */
public interface Connection {
  /** The largest message. A sender cuts anything longer into chunks. */
  int MAX_MESSAGE_BYTES = 256 * 1024 + 256;

  /** What the transport adds to each message. */
  int FRAMING_BYTES = 4;

  /**
   * Whether there is room for another message: the peer has consumed enough of the earlier ones,
   * and few wait for the socket. After a no, {@link Listener#writable} says when there is.
   */
  boolean isWritable();

  /**
   * Queues a message and takes over its reference. It never blocks, and drops the message if the
   * connection has closed. Without a yes from {@link #isWritable}, send only a few words of
   * control: the peer hangs up on a sender that is four full messages past its window.
   */
  void send(ByteBuf message);

  /**
   * Starts what is queued on its way. A thread that turns the {@link Crank} may do so itself, and
   * run listeners, so it must hold no lock that they take.
   */
  void flush();

  /** Says goodbye after what is queued. The connection ends when the peer has read that far. */
  void close();

  /** Ends the connection at once and without a word, as a broken path would. */
  void abort();

  InetSocketAddress remoteAddress();

  /** The fingerprint of the key that the peer has proved to hold, or nothing without TLS. */
  default String key() {
    return "";
  }

  /** The relay that it goes through, or nothing. */
  default String relay() {
    return "";
  }

  /** Hears from one connection. It runs on the transport's thread, and must not block. */
  interface Listener {
    /** The first call on a dialled connection, if its handshake succeeds. */
    default void opened(Connection connection) {}

    /** Takes a message, which the listener must close. */
    void received(Parcel parcel);

    default void writable() {}

    /** The peer has been silent for half the peer timeout, or has been heard again since. */
    default void stalled(boolean silent) {}

    /**
     * The last call, after every message that arrived. It is the only one if a dial fails.
     *
     * @param reason a phrase that follows the peer's name, such as "closed its connection"
     */
    void closed(Ending ending, String reason);
  }
}
