package io.gradwire.compress;

/**
 * A checkpoint is damaged, too new, or was saved by something else than what is to restore it. No
 * state has changed.
 */
public final class CheckpointException extends IllegalArgumentException {
  public CheckpointException(String message) {
    super(message);
  }
}
