package io.gradwire.transport.internal;

import io.netty.buffer.ByteBuf;

/**
 * A message delivered to a {@link Connection.Listener}. It counts against its stream's flow-control
 * window until it is closed.
 */
public final class InboundMessage implements AutoCloseable {
  private final StreamId stream;
  private final ByteBuf bytes;
  private final Runnable onConsumed;

  public InboundMessage(StreamId stream, ByteBuf bytes, Runnable onConsumed) {
    this.stream = stream;
    this.bytes = bytes;
    this.onConsumed = onConsumed;
  }

  public StreamId stream() {
    return stream;
  }

  public ByteBuf bytes() {
    return bytes;
  }

  /** Returns a message to use in place of this one, which also runs an action when it is closed. */
  public InboundMessage whenClosed(Runnable action) {
    return new InboundMessage(
        stream,
        bytes,
        () -> {
          onConsumed.run();
          action.run();
        });
  }

  /** Releases the buffer. Call it exactly once. */
  @Override
  public void close() {
    bytes.release();
    onConsumed.run();
  }
}
