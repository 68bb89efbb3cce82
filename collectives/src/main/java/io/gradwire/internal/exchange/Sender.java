package io.gradwire.internal.exchange;

import io.gradwire.transport.internal.Connection;
import io.netty.buffer.ByteBuf;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.function.Consumer;

/** Sends one round's messages: stamps each with the view and the round, and counts the bytes. */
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

  /** Until a member opens the round, our chunks would only hold the window that it needs first. */
  boolean isWritable(int member) {
    return (agreement.hasOpened(member) || !outbox.isSendingTo(member))
        && outbox.isWritable(member);
  }

  void control(int member, Message.Body body) {
    ByteBuf out = outbox.allocate(Long.SIZE);
    new Message(view, round, body).write(out);
    send(member, out);
  }

  /** Sends a chunk whose {@code size} bytes {@code fill} writes straight into the message. */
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
