package io.gradwire.internal.group;

import static io.gradwire.internal.call.FrameTransfer.CHUNK_BYTES;

import io.gradwire.compress.Frame;
import io.gradwire.internal.call.FrameTransfer;

/**
 * Receives a frame for a {@link PeerChannel}. If the announced size is above the limit for eager
 * allocation, the chunks are buffered and the frame is allocated only when the last one has
 * arrived.
 */
final class BufferedFrameReceive extends BufferedReceive {
  private final FrameTransfer frameTransfer;
  private final long eagerLimitBytes;
  private String announcement = "";

  /** The size of the frame whose chunks are being buffered, or 0 if none are. */
  private long bufferedFrameBytes;

  BufferedFrameReceive(FrameTransfer receive, long eagerLimitBytes) {
    super(receive);
    this.eagerLimitBytes = eagerLimitBytes;
    frameTransfer = receive;
  }

  @Override
  public boolean accepts(String announced) {
    long size = frameTransfer.acceptedSize(announced);
    announcement = announced;
    bufferedFrameBytes = size > eagerLimitBytes ? size : 0;
    // Accepting allocates, so a large frame is accepted only when all of it has arrived.
    return bufferedFrameBytes > 0 || delegate.accepts(announced);
  }

  @Override
  public long chunks() {
    return bufferedFrameBytes == 0
        ? delegate.chunks()
        : (bufferedFrameBytes + CHUNK_BYTES - 1) / CHUNK_BYTES;
  }

  @Override
  public void decode(long chunk, Frame frame) {
    if (bufferedFrameBytes == 0) {
      delegate.decode(chunk, frame);
      return;
    }
    FrameTransfer.requireSize(frame, chunk, bufferedFrameBytes);
    buffer(frame);
    if (chunk == chunks() - 1 && delegate.accepts(announcement)) {
      replay(delegate);
    }
  }
}
