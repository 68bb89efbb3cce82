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

/** A message of any length: a heading of fields, and then some frames. */
record Letter(Kind kind, List<Frame> parts) {
  /** What a letter holds. Its place here is its code. */
  enum Kind {
    /** The view, and a result that the receiver did not finish. */
    RESULT,
    /** A reducer's name, and the facts of its model. */
    FACTS,
    /** A reducer's name, and a container with its model. */
    SNAPSHOT,
    /** A reducer's name, its model's position, and a result to apply there. */
    STEP,
    /**
     * The count of rounds, the last one's view, and every reducer's position. The host now waits.
     */
    TICKET,
    /** The facts of a call that has the guest's title but not its signature. */
    REFUSAL,
    /** The host has stopped waiting. */
    DISMISSAL,
    /** A reducer's name, the leaver's count of rounds, and a container with its residuals. */
    BEQUEST,
    /** Why the host cannot hold what the guest needs. */
    FAILURE
  }

  static Letter of(Kind kind, Consumer<ByteBuf> heading, List<Frame> enclosures) {
    List<Frame> parts = new ArrayList<>(enclosures);
    parts.add(0, Frame.of(Fields.encode(heading)));
    return new Letter(kind, parts);
  }

  /** A copy that stays as it is, and that the caller releases. */
  Letter copyTo(FrameSpool spool) {
    return collect(kind, parts, spool::copy);
  }

  /** Makes a letter of one spooled frame for each source, or none of them. */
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

  /** Keeps its spooled frames until one more {@link #release}. */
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

  /** Its only enclosure. */
  Frame enclosure() {
    if (parts.size() != 2) {
      throw new MalformedException("sent a letter without its contents");
    }
    return parts.get(1);
  }

  long size() {
    return parts.stream().mapToLong(Frame::size).sum();
  }
}
