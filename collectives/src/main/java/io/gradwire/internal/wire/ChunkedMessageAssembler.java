package io.gradwire.internal.wire;

import io.netty.buffer.ByteBuf;
import java.nio.ByteBuffer;

/**
 * Puts the bodies of one stream's {@link ChunkedMessage}s together. The caller reads the header and
 * the body's length from a first chunk, checks them, and calls {@link #begin}. It then passes every
 * chunk, the first included, to {@link #append}.
 */
public final class ChunkedMessageAssembler {
  /** Stores a body's bytes as they arrive. */
  public interface Target {
    Target DISCARD = (offset, bytes) -> {};

    void write(long offset, ByteBuffer bytes);
  }

  private Target target = Target.DISCARD;
  private long size;
  private long receivedBytes;
  private boolean reading;

  /** Returns whether a chunk starts a message. If it does not, this skips to its bytes. */
  public static boolean startsMessage(ByteBuf chunk) {
    if (chunk.isReadable() && chunk.getByte(chunk.readerIndex()) == ChunkedMessage.CONTINUATION) {
      new WireReader(chunk).skip(ChunkedMessage.CONTINUATION_HEADER_BYTES);
      return false;
    }
    return true;
  }

  /** Starts a body, and forgets an unfinished one, which the sender has abandoned. */
  public void begin(long bodyBytes, Target bodyTarget) {
    size = bodyBytes;
    target = bodyTarget;
    receivedBytes = 0;
    reading = true;
  }

  /**
   * Stores the rest of a chunk, and returns whether that completes the body.
   *
   * @throws MalformedMessageException if the body has no room for it
   */
  public boolean append(ByteBuf chunk) {
    int count = chunk.readableBytes();
    if (!reading || count > size - receivedBytes) {
      throw new MalformedMessageException("sent more bytes than it announced");
    }
    long offset = receivedBytes;
    receivedBytes += count;
    reading = receivedBytes < size;
    if (count > 0) {
      target.write(offset, chunk.nioBuffer());
    }
    return !reading;
  }

  /** Whether a body has begun and is not complete. */
  public boolean isReading() {
    return reading;
  }

  /** Stops using the target. The remaining chunks of this body are still accepted. */
  public void discardRest() {
    target = Target.DISCARD;
  }
}
