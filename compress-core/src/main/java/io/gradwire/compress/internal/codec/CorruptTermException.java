package io.gradwire.compress.internal.codec;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.frame.PagedFrame;
import java.util.List;
import java.util.function.ObjIntConsumer;

/** Thrown when one of the frames in a sum is corrupt. It holds that frame's index, so that the caller can name the sender. */
public final class CorruptTermException extends RuntimeException {
  private final int term;

  public CorruptTermException(int term, CorruptFrameException cause) {
    super(cause.getMessage(), cause);
    this.term = term;
  }

  /** Passes each frame and its index to {@code read}, and adds the index to any corruption that it reports. */
  static void checkEach(List<? extends Frame> terms, ObjIntConsumer<PagedFrame> read) {
    for (int term = 0; term < terms.size(); term++) {
      try {
        read.accept(PagedFrame.cast(terms.get(term)), term);
      } catch (CorruptFrameException e) {
        throw new CorruptTermException(term, e);
      }
    }
  }

  /** Returns the same error with another frame index. */
  public CorruptTermException at(int place) {
    return new CorruptTermException(place, (CorruptFrameException) requireNonNull(getCause()));
  }

  /** The underlying error, for a caller that passed a single frame. */
  CorruptFrameException corruption() {
    return (CorruptFrameException) requireNonNull(getCause());
  }

  /** The index of the corrupt frame in the sum. */
  public int term() {
    return term;
  }
}
