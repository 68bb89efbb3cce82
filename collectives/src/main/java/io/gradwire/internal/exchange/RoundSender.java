package io.gradwire.internal.exchange;

import io.gradwire.transport.internal.Connection;
import io.netty.buffer.ByteBuf;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.function.Consumer;

/**
 * Sends the messages of one round: stamps each with the view and the round, and counts the bytes.
 */
final class RoundSender {
  private final MemberMessageSender messageSink;
  private final int view;
  private final long round;
  private long bytesSent;

  RoundSender(MemberMessageSender messageSink, int view, long round) {
    this.messageSink = messageSink;
    this.view = view;
    this.round = round;
  }

  /** Whether flow control allows data to be sent now. */
  boolean isWritable(int member) {
    return messageSink.isWritable(member);
  }

  void sendControl(int member, RoundMessage.Body body) {
    ByteBuf out = messageSink.allocate(Long.SIZE);
    new RoundMessage(view, round, body).write(out);
    send(member, out);
  }

  /**
   * Sends a DATA message. {@code fill} writes its {@code size} bytes directly into the message's
   * buffer.
   */
  void sendData(int member, int phase, long offset, int size, Consumer<ByteBuffer> fill) {
    ByteBuf out = messageSink.allocate(DataMessage.HEADER_BYTES + size);
    try {
      RoundMessage.writeHeader(out, DataMessage.KIND, phase, view, round).writeLongLE(offset);
      fill.accept(out.nioBuffer(DataMessage.HEADER_BYTES, size).order(ByteOrder.LITTLE_ENDIAN));
      send(member, out.writerIndex(DataMessage.HEADER_BYTES + size).retain());
    } finally {
      out.release();
    }
  }

  private void send(int member, ByteBuf message) {
    bytesSent += Connection.FRAMING_BYTES + message.readableBytes();
    messageSink.send(member, message);
  }

  void flush() {
    messageSink.flush();
  }

  long bytesSent() {
    return bytesSent;
  }
}
