package io.gradwire.transport.internal;

import io.netty.buffer.ByteBuf;

/**
 * A message delivered to a {@link Connection.Listener}. It counts against the sender's flow-control
 * window until it is closed.
 */
public final class InboundMessage implements AutoCloseable {
  private final ByteBuf bytes;
  private final Runnable onConsumed;

  public InboundMessage(ByteBuf bytes, Runnable onConsumed) {
    this.bytes = bytes;
    this.onConsumed = onConsumed;
  }

  public ByteBuf bytes() {
    return bytes;
  }

  /** Releases the buffer. Call it exactly once. */
  @Override
  public void close() {
    bytes.release();
    onConsumed.run();
  }
}
