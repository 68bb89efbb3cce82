package io.gradwire.transport.internal;

import io.netty.buffer.ByteBuf;

/** A received message. Until it is closed, it counts against its sender's window. */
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

  /** Frees the bytes. Call it once. */
  @Override
  public void close() {
    bytes.release();
    consumed.run();
  }
}
