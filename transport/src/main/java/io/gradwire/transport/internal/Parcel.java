package io.gradwire.transport.internal;

import io.netty.buffer.ByteBuf;

/** A message delivered to a {@link Connection.Listener}. It counts against the sender's flow-control window until it is closed. */
public final class Parcel implements AutoCloseable {
  private final ByteBuf bytes;
  private final Runnable consumed;

  public Parcel(ByteBuf bytes, Runnable consumed) {
    this.bytes = bytes;
    this.consumed = consumed;
  }

  public ByteBuf bytes() {
    return bytes;
  }

  /** Releases the buffer. Call it exactly once. */
  @Override
  public void close() {
    bytes.release();
    consumed.run();
  }
}
