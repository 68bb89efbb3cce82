package io.gradwire.internal.mesh;

import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.PerStream;
import io.gradwire.transport.internal.StreamId;
import io.netty.buffer.ByteBuf;
import java.util.Queue;
import org.jspecify.annotations.Nullable;

/**
 * Counts, acknowledges and resends the messages of a {@link ReliableLink}, on whichever connection
 * the link has chosen. Every message carries the low 16 bits of its stream's count, so steady
 * traffic needs no separate acknowledgements. Control messages are neither counted nor resent:
 *
 * <pre>
 * | kind | 0 | count u16 | value u64 |
 *
 * 32 ACK       on the stream that it acknowledges; all others are on the main stream
 * 33 RESUME    the serial of the decision, and then for each stream | whole count u64 | paused u8 |
 * 34 PING      a time, which 35 PONG returns
 * 36 REDIAL    1 when the sender hears nothing, and 0 when it hears again
 * 37 READY
 * 38 UNPAUSE   a stream; see {@link LinkStreamState}
 * </pre>
 */
final class LinkSequencer {
  static final int ACK = 32;
  static final int RESUME = 33;
  static final int PING = 34;
  static final int PONG = 35;
  static final int REDIAL = 36;
  static final int READY = 37;
  static final int UNPAUSE = 38;
  static final int HEADER_BYTES = 4;
  private static final int COUNT_OFFSET = 2;

  final PerStream<LinkStreamState> streams = new PerStream<>(stream -> new LinkStreamState());
  private final ProtocolEnvironment environment;

  LinkSequencer(ProtocolEnvironment environment) {
    this.environment = environment;
  }

  /** Keeps a message until it is acknowledged, and sends it now if there is a connection. */
  void send(@Nullable Connection connection, StreamId stream, ByteBuf message) {
    streams.get(stream).unacknowledged.add(message);
    if (connection != null) {
      transmit(connection, stream, message.retainedDuplicate());
    }
  }

  private void transmit(Connection connection, StreamId stream, ByteBuf message) {
    environment.beforeSend(message.readableBytes());
    int count = (int) streams.get(stream).takeAcknowledgement();
    connection.send(stream, message.setShortLE(COUNT_OFFSET, count));
  }

  void sendControl(Connection connection, int kind, long value) {
    sendControl(connection, StreamId.MAIN, kind, value);
  }

  private void sendControl(Connection connection, StreamId stream, int kind, long value) {
    ByteBuf out =
        environment.allocate(HEADER_BYTES + Long.BYTES).writeIntLE(kind).writeLongLE(value);
    if (kind == RESUME) {
      streams.all().forEach(linkStream -> linkStream.writeResume(out));
    }
    transmit(connection, stream, out);
    connection.flush();
  }

  /** Takes the peer's acknowledgement from a received message, and sends ours if it is due. */
  void onReceived(Connection connection, StreamId stream, ByteBuf message) {
    LinkStreamState linkStream = streams.get(stream);
    linkStream.acknowledgeLowBits(message.getUnsignedShortLE(message.readerIndex() + COUNT_OFFSET));
    if (linkStream.onReceived(message.readableBytes())) {
      sendControl(connection, stream, ACK, 0);
    }
  }

  void onUnpaused(long streamCode) {
    if (streamCode < 0 || streamCode >= StreamId.ALL.size()) {
      throw new MalformedMessageException("named an unknown stream");
    }
    streams.all().get((int) streamCode).onUnpaused();
  }

  /** Reads the counts in the peer's RESUME message, and resends what the peer lacks. */
  void resume(Connection connection, WireReader in) {
    streams.all().forEach(linkStream -> linkStream.readResume(in));
    for (StreamId stream : StreamId.ALL) {
      Queue<ByteBuf> lost = streams.get(stream).unacknowledged;
      // Invariant: a new connection resends what the old one lost.
      lost.forEach(message -> transmit(connection, stream, message.retainedDuplicate()));
    }
    connection.flush();
  }
}
