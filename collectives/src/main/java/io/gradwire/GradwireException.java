package io.gradwire;

/**
 * The group has failed, and every later call of its communicator fails too. A caller's own mistake
 * is an {@link IllegalArgumentException} or {@link IllegalStateException}, and leaves the group
 * intact.
 */
public abstract class GradwireException extends RuntimeException {
  GradwireException(String message) {
    super(message);
  }
}
