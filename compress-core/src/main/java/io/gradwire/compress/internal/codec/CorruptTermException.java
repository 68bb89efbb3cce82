package io.gradwire.compress.internal.codec;

import io.gradwire.compress.CorruptFrameException;

/** One of several frames of a sum is corrupt. */
public final class CorruptTermException extends RuntimeException {
  private final int term;

  CorruptTermException(int term, CorruptFrameException cause) {
    super(cause.getMessage(), cause);
    this.term = term;
  }

  /** The frame's place in the sum. */
  public int term() {
    return term;
  }
}
