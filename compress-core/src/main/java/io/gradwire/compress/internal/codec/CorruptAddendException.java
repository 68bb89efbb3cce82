package io.gradwire.compress.internal.codec;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.frame.PagedFrame;
import java.util.List;
import java.util.function.ObjIntConsumer;

/**
 * Thrown when one of the frames in a sum is corrupt. It holds that frame's index, so that the
 * caller can name the sender.
 */
public final class CorruptAddendException extends RuntimeException {
  private final int addendIndex;

  public CorruptAddendException(int addendIndex, CorruptFrameException cause) {
    super(cause.getMessage(), cause);
    this.addendIndex = addendIndex;
  }

  /**
   * Passes each frame and its index to {@code read}, and adds the index to any corruption that it
   * reports.
   */
  public static void checkEach(List<? extends Frame> addends, ObjIntConsumer<PagedFrame> read) {
    for (int addendIndex = 0; addendIndex < addends.size(); addendIndex++) {
      try {
        read.accept(PagedFrame.cast(addends.get(addendIndex)), addendIndex);
      } catch (CorruptFrameException e) {
        throw new CorruptAddendException(addendIndex, e);
      }
    }
  }

  /** Returns the same error with another frame index. */
  public CorruptAddendException withIndex(int index) {
    return new CorruptAddendException(index, frameError());
  }

  /** The underlying error, for a caller that passed a single frame. */
  CorruptFrameException frameError() {
    return (CorruptFrameException) requireNonNull(getCause());
  }

  /** The index of the corrupt frame in the sum. */
  public int addendIndex() {
    return addendIndex;
  }
}
