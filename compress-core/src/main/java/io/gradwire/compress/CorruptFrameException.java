package io.gradwire.compress;

/** A frame is malformed, or belongs to another compression or layout. */
public final class CorruptFrameException extends IllegalArgumentException {
  public CorruptFrameException(String message) {
    super(message);
  }
}
