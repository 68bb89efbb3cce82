package io.gradwire.compress;

/**
 * Thrown when a checkpoint is damaged, has a newer format, or does not match the object that is
 * restoring it. No state has changed.
 */
public final class CheckpointException extends IllegalArgumentException {
  public CheckpointException(String message) {
    super(message);
  }
}
