package io.gradwire;

/**
 * A member that the group cannot do without died, froze, left or never came, or a call timed out or
 * was interrupted.
 */
public final class GroupLostException extends GradwireException {
  public GroupLostException(String message) {
    super(message);
  }
}
