package io.gradwire.transport.internal.wan;

import io.netty.buffer.ByteBuf;

/** One direction of one connection. Bytes leave it in the order in which they entered. */
public interface Lane {
  /** Takes over a buffer. */
  void push(ByteBuf bytes);

  /** Ends a batch of pushes. */
  void flush();

  /** Runs an action once all that was pushed has left. */
  void afterAll(Runnable action);

  /** Frees whatever is still inside. */
  void discard();

  /** Where bytes leave a lane. */
  interface Sink {
    void accept(ByteBuf bytes);

    default void flush() {}
  }

  /** A lane that takes no time. */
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
