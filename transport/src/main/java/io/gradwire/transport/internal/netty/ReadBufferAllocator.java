package io.gradwire.transport.internal.netty;

import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufAllocator;
import io.netty.channel.AdaptiveRecvByteBufAllocator;
import io.netty.util.UncheckedBooleanSupplier;
import org.jspecify.annotations.Nullable;

/**
 * Chooses the buffer for each read from one socket. Without TLS or the emulator, a long frame is
 * read directly into the decoder's buffer, which saves copying every byte.
 */
@SuppressWarnings("deprecation") // Netty's allocators must return the deprecated Handle.
final class ReadBufferAllocator extends AdaptiveRecvByteBufAllocator {
  /**
   * Large enough for a round's small messages, yet small enough that little of a following long
   * message is copied.
   */
  private static final int BETWEEN_FRAMES_BYTES = 16 * 1024;

  private @Nullable SocketFrameDecoder decoder;

  ReadBufferAllocator() {
    super(2048, BETWEEN_FRAMES_BYTES, 256 * 1024);
  }

  /**
   * The caller guarantees that from now on each read reaches this decoder unchanged, before the
   * next read.
   */
  void readDirectlyInto(SocketFrameDecoder reader) {
    decoder = reader;
  }

  @Override
  public Handle newHandle() {
    return new ReadHandle((ExtendedHandle) super.newHandle());
  }

  private final class ReadHandle extends DelegatingHandle implements ExtendedHandle {
    private final ExtendedHandle adaptive;

    ReadHandle(ExtendedHandle adaptive) {
      super(adaptive);
      this.adaptive = adaptive;
    }

    @Override
    public ByteBuf allocate(ByteBufAllocator pool) {
      if (decoder == null) {
        return adaptive.allocate(pool);
      }
      ByteBuf frameBuffer = decoder.lendReadBuffer();
      return frameBuffer != null ? frameBuffer : pool.ioBuffer(BETWEEN_FRAMES_BYTES);
    }

    @Override
    public boolean continueReading(UncheckedBooleanSupplier maybeMore) {
      return adaptive.continueReading(maybeMore);
    }
  }
}
