package io.gradwire;

/**
 * Thrown when a member that the group needs has died, frozen, left or never joined, or when a call
 * has timed out or was interrupted.
 */
public final class GroupLostException extends GradwireException {
  public GroupLostException(String message) {
    super(message);
  }
}
