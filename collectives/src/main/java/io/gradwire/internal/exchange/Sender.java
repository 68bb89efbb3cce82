package io.gradwire.internal.exchange;

import io.gradwire.transport.internal.Connection;
import io.netty.buffer.ByteBuf;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.function.Consumer;

/** Sends the messages of one round: stamps each with the view and the round, and counts the bytes. */
final class Sender {
  private final Outbox outbox;
  private final int view;
  private final long round;
  private final Agreement agreement;
  private long bytes;

  Sender(Outbox outbox, int view, long round, Agreement agreement) {
    this.agreement = agreement;
    this.outbox = outbox;
    this.view = view;
    this.round = round;
  }

  /** Whether data may be sent. A member that has not opened the round may first need a pending point-to-point send, whose window our data would use up. */
  boolean isWritable(int member) {
    return (agreement.hasOpened(member) || !outbox.isSendingTo(member))
        && outbox.isWritable(member);
  }

  void control(int member, Message.Body body) {
    ByteBuf out = outbox.allocate(Long.SIZE);
    new Message(view, round, body).write(out);
    send(member, out);
  }

  /** Sends a DATA message. {@code fill} writes its {@code size} bytes directly into the message's buffer. */
  void chunk(int member, int phase, long offset, int size, Consumer<ByteBuffer> fill) {
    ByteBuf out = outbox.allocate(Chunk.HEADER_BYTES + size);
    try {
      Message.header(out, Chunk.KIND, phase, view, round).writeLongLE(offset);
      fill.accept(out.nioBuffer(Chunk.HEADER_BYTES, size).order(ByteOrder.LITTLE_ENDIAN));
      send(member, out.writerIndex(Chunk.HEADER_BYTES + size).retain());
    } finally {
      out.release();
    }
  }

  private void send(int member, ByteBuf message) {
    bytes += Connection.FRAMING_BYTES + message.readableBytes();
    outbox.send(member, message);
  }

  void flush() {
    outbox.flush();
  }

  long bytes() {
    return bytes;
  }
}
