package io.gradwire.internal.protocol;

import io.gradwire.compress.Frame;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.SpooledFrame;
import io.gradwire.internal.wire.WireReader;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;

/**
 * A message of any length between two workers: a {@link BulkHeader}, followed by payload frames. As
 * a frame it is those parts one after another, which is how {@link BulkStream} sends it.
 *
 * @param isHandover whether it holds residuals, which a receiver that has no room can decline
 */
record BulkMessage(boolean isHandover, List<Frame> parts) implements Frame {
  static BulkMessage of(BulkHeader header, List<Frame> payloads) {
    List<Frame> parts = new ArrayList<>(payloads);
    parts.add(0, Frame.of(BulkHeader.CODEC.encode(header)));
    return new BulkMessage(header instanceof BulkHeader.ResidualHandover, parts);
  }

  /** Returns a copy that does not change, which the caller must release. */
  BulkMessage copyTo(FrameSpool spool) {
    return spoolAll(isHandover, parts, spool::copy);
  }

  /**
   * Builds a message with one spooled frame for each source. On failure it releases the frames
   * already made.
   */
  static <T> BulkMessage spoolAll(
      boolean isHandover, List<T> sources, Function<T, SpooledFrame> spooler) {
    List<Frame> spooled = new ArrayList<>(sources.size());
    try {
      sources.forEach(source -> spooled.add(spooler.apply(source)));
    } catch (RuntimeException | Error e) {
      spooled.forEach(SpooledFrame::release);
      throw e;
    }
    return new BulkMessage(isHandover, spooled);
  }

  /** Keeps the spooled frames until one more {@link #release}. */
  BulkMessage retain() {
    parts.forEach(SpooledFrame::retain);
    return this;
  }

  void release() {
    parts.forEach(SpooledFrame::release);
  }

  BulkHeader header() {
    return BulkHeader.CODEC.decode(WireReader.of(parts.get(0).toByteArray()));
  }

  List<Frame> payloads() {
    return parts.subList(1, parts.size());
  }

  /** Returns the message's only payload. */
  Frame payload() {
    if (parts.size() != 2) {
      throw new MalformedMessageException("sent a bulk message without its payload");
    }
    return parts.get(1);
  }

  @Override
  public long size() {
    return parts.stream().mapToLong(Frame::size).sum();
  }

  @Override
  public void read(long offset, ByteBuffer to) {
    copy(offset, to, Frame::read);
  }

  /** Copies the remaining bytes of a buffer to {@code offset}. The parts must be spooled. */
  void write(long offset, ByteBuffer from) {
    copy(offset, from, (part, at, bytes) -> ((SpooledFrame) part).write(at, bytes));
  }

  private interface PartCopier {
    void copy(Frame part, long offset, ByteBuffer bytes);
  }

  /** Passes each part that the buffer overlaps to the copier, with its range of the buffer. */
  private void copy(long offset, ByteBuffer bytes, PartCopier copier) {
    long offsetInPart = offset;
    for (Frame part : parts) {
      if (offsetInPart < part.size() && bytes.hasRemaining()) {
        int count = (int) Math.min(bytes.remaining(), part.size() - offsetInPart);
        copier.copy(part, offsetInPart, bytes.slice(bytes.position(), count));
        bytes.position(bytes.position() + count);
      }
      offsetInPart = Math.max(0, offsetInPart - part.size());
    }
  }
}
