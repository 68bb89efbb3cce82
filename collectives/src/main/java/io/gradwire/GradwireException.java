package io.gradwire;

/**
 * Thrown when the group has failed. Every later call of the same communicator fails too. A caller's
 * own mistake is instead an {@link IllegalArgumentException} or {@link IllegalStateException}, and
 * leaves the group intact.
 */
public abstract class GradwireException extends RuntimeException {
  GradwireException(String message) {
    super(message);
  }
}
