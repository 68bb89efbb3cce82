package io.gradwire.internal.protocol;

import io.gradwire.compress.Frame;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.netty.buffer.ByteBuf;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;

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
    BEQUEST
  }

  static Letter of(Kind kind, Consumer<ByteBuf> heading, List<Frame> enclosures) {
    List<Frame> parts = new ArrayList<>(enclosures);
    parts.add(0, Frame.of(Fields.encode(heading)));
    return new Letter(kind, parts);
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
