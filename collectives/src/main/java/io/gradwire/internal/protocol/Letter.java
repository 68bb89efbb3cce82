package io.gradwire.internal.protocol;

import io.gradwire.compress.Frame;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.internal.wire.SpooledFrame;
import io.netty.buffer.ByteBuf;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Function;

/** A message of any length between two workers: a header of fields, followed by payload frames. {@link Post} sends it in chunks. */
record Letter(Kind kind, List<Frame> parts) {
  /** What a bulk message contains. The ordinal is the wire code. */
  enum Kind {
    /** The view number, and the result of a round that the receiver did not finish. */
    RESULT,
    /** A reducer's name, and the signature of its model. */
    FACTS,
    /** A reducer's name, and a checkpoint container with its model. */
    SNAPSHOT,
    /** A reducer's name, its model's position, and a result to apply there. */
    STEP,
    /** The number of finished rounds, the last round's view, and every reducer's position. The donor now waits for the joiner. */
    TICKET,
    /** The signature of a call that has the same title as the joiner's but differs from it. */
    REFUSAL,
    /** The donor has stopped waiting for the joiner. */
    DISMISSAL,
    /** A reducer's name, the leaver's number of finished rounds, and a checkpoint container with its residuals. */
    BEQUEST,
    /** Why the donor cannot store the data that the joiner needs. */
    FAILURE
  }

  static Letter of(Kind kind, Consumer<ByteBuf> heading, List<Frame> enclosures) {
    List<Frame> parts = new ArrayList<>(enclosures);
    parts.add(0, Frame.of(Fields.encode(heading)));
    return new Letter(kind, parts);
  }

  /** Returns a copy that does not change, which the caller must release. */
  Letter copyTo(FrameSpool spool) {
    return collect(kind, parts, spool::copy);
  }

  /** Builds a message with one spooled frame for each source. On failure it releases the frames already made. */
  static <T> Letter collect(Kind kind, List<T> sources, Function<T, SpooledFrame> maker) {
    List<Frame> made = new ArrayList<>(sources.size());
    try {
      sources.forEach(source -> made.add(maker.apply(source)));
    } catch (RuntimeException | Error e) {
      made.forEach(SpooledFrame::release);
      throw e;
    }
    return new Letter(kind, made);
  }

  /** Keeps the spooled frames until one more {@link #release}. */
  Letter retain() {
    parts.forEach(SpooledFrame::retain);
    return this;
  }

  void release() {
    parts.forEach(SpooledFrame::release);
  }

  Fields heading() {
    return Fields.of(parts.get(0).toByteArray());
  }

  List<Frame> enclosures() {
    return parts.subList(1, parts.size());
  }

  /** Returns the message's only payload. */
  Frame enclosure() {
    if (parts.size() != 2) {
      throw new MalformedException("sent a bulk message without its payload");
    }
    return parts.get(1);
  }

  long size() {
    return parts.stream().mapToLong(Frame::size).sum();
  }
}
