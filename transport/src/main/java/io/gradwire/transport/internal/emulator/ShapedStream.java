package io.gradwire.transport.internal.emulator;

import io.netty.buffer.ByteBuf;

/**
 * One direction of one connection, as it passes through the emulated link. Bytes keep their order.
 */
public interface ShapedStream {
  /** Queues a buffer and takes ownership of it. */
  void push(ByteBuf bytes);

  /** Ends a batch of pushes. */
  void flush();

  /** Runs an action once all pushed bytes have been delivered. */
  void whenDrained(Runnable action);

  /** Releases all undelivered buffers. */
  void discard();

  /** Receives the bytes that leave the stream. */
  interface Sink {
    void accept(ByteBuf bytes);

    default void flush() {}
  }

  /** Returns a stream that delivers immediately, for use without emulation. */
  static ShapedStream direct(Sink sink) {
    return new ShapedStream() {
      @Override
      public void push(ByteBuf bytes) {
        sink.accept(bytes);
      }

      @Override
      public void flush() {
        sink.flush();
      }

      @Override
      public void whenDrained(Runnable action) {
        action.run();
      }

      @Override
      public void discard() {}
    };
  }
}
