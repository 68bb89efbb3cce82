package io.gradwire;

/**
 * Thrown by a collective call, a send or a receive of a worker that is new to a running elastic
 * group, or was evicted from it. The call has no result, and its outputs are undefined.
 *
 * <p>The communicator stays usable. A program that catches this exception should go on to its next
 * {@linkplain Communicator#joinPoint join point}, where the worker joins.
 */
public final class NotJoinedException extends IllegalStateException {
  public NotJoinedException(String message) {
    super(message);
  }
}
