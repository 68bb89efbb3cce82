package io.gradwire.internal.protocol;

import io.gradwire.compress.Frame;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.SpooledFrame;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Function;

/**
 * A message of any length between two workers: a header of fields, followed by payload frames. As a
 * frame it is those parts one after another, which is how {@link BulkStream} sends it.
 */
record BulkMessage(Kind kind, List<Frame> parts) implements Frame {
  /** What a bulk message contains. The ordinal is the wire code. */
  enum Kind {
    /** The view number, and the result of a round that the receiver did not finish. */
    RESULT,
    /**
     * A reducer's name, its model's signature, the extra donors' slices, and a snapshot's manifest.
     */
    MANIFEST,
    /** A reducer's name, a piece's number, and that piece of its model's snapshot. */
    PIECE,
    /** A reducer's name, its model's position, and a result to apply there. */
    REPLAY,
    /**
     * The number of finished rounds, the last round's view, and every reducer's position. The donor
     * now waits for the joiner.
     */
    TICKET,
    /** The signature of a call that has the same title as the joiner's but differs from it. */
    CALL_MISMATCH,
    /** The donor has stopped waiting for the joiner. */
    TICKET_EXPIRED,
    /**
     * A reducer's name, the leaver's number of finished rounds, and a checkpoint container with its
     * residuals.
     */
    RESIDUAL_HANDOVER,
    /** Why a donor cannot send what the joiner needs. */
    FAILURE
  }

  static BulkMessage failure(String reason) {
    return of(Kind.FAILURE, out -> WireReader.writeText(out, reason));
  }

  static BulkMessage of(Kind kind, Consumer<ByteBuf> header) {
    return of(kind, header, List.of());
  }

  static BulkMessage of(Kind kind, Consumer<ByteBuf> header, List<Frame> payloads) {
    List<Frame> parts = new ArrayList<>(payloads);
    parts.add(0, Frame.of(WireReader.encode(header)));
    return new BulkMessage(kind, parts);
  }

  /** Returns a copy that does not change, which the caller must release. */
  BulkMessage copyTo(FrameSpool spool) {
    return spoolAll(kind, parts, spool::copy);
  }

  /**
   * Builds a message with one spooled frame for each source. On failure it releases the frames
   * already made.
   */
  static <T> BulkMessage spoolAll(Kind kind, List<T> sources, Function<T, SpooledFrame> spooler) {
    List<Frame> spooled = new ArrayList<>(sources.size());
    try {
      sources.forEach(source -> spooled.add(spooler.apply(source)));
    } catch (RuntimeException | Error e) {
      spooled.forEach(SpooledFrame::release);
      throw e;
    }
    return new BulkMessage(kind, spooled);
  }

  /** Keeps the spooled frames until one more {@link #release}. */
  BulkMessage retain() {
    parts.forEach(SpooledFrame::retain);
    return this;
  }

  void release() {
    parts.forEach(SpooledFrame::release);
  }

  WireReader header() {
    return WireReader.of(parts.get(0).toByteArray());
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
