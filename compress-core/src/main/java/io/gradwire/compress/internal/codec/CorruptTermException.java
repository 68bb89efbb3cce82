package io.gradwire.compress.internal.codec;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.frame.PagedFrame;
import java.util.List;
import java.util.function.ObjIntConsumer;

/** One of several frames of a sum is corrupt. */
public final class CorruptTermException extends RuntimeException {
  private final int term;

  public CorruptTermException(int term, CorruptFrameException cause) {
    super(cause.getMessage(), cause);
    this.term = term;
  }

  /** Reads each term with its place, and says which one is corrupt. */
  static void checkEach(List<? extends Frame> terms, ObjIntConsumer<PagedFrame> read) {
    for (int term = 0; term < terms.size(); term++) {
      try {
        read.accept(PagedFrame.cast(terms.get(term)), term);
      } catch (CorruptFrameException e) {
        throw new CorruptTermException(term, e);
      }
    }
  }

  /** The same fault, of the frame at another place. */
  public CorruptTermException at(int place) {
    return new CorruptTermException(place, (CorruptFrameException) requireNonNull(getCause()));
  }

  /** The cause, for a caller who passed one frame. */
  CorruptFrameException corruption() {
    return (CorruptFrameException) requireNonNull(getCause());
  }

  /** The frame's place in the sum. */
  public int term() {
    return term;
  }
}
