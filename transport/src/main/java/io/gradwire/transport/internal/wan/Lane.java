package io.gradwire.transport.internal.wan;

import io.netty.buffer.ByteBuf;

/** One direction of one connection, as it passes through the emulated link. Bytes keep their order. */
public interface Lane {
  /** Queues a buffer and takes ownership of it. */
  void push(ByteBuf bytes);

  /** Ends a batch of pushes. */
  void flush();

  /** Runs an action once all pushed bytes have been delivered. */
  void afterAll(Runnable action);

  /** Releases all undelivered buffers. */
  void discard();

  /** Receives the bytes that leave the stream. */
  interface Sink {
    void accept(ByteBuf bytes);

    default void flush() {}
  }

  /** Returns a stream that delivers immediately, for use without emulation. */
  static Lane direct(Sink sink) {
    return new Lane() {
      @Override
      public void push(ByteBuf bytes) {
        sink.accept(bytes);
      }

      @Override
      public void flush() {
        sink.flush();
      }

      @Override
      public void afterAll(Runnable action) {
        action.run();
      }

      @Override
      public void discard() {}
    };
  }
}
