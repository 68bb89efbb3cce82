package io.gradwire.internal.exchange;

/**
 * A {@linkplain Call#yielding yielding call} has met another, and its worker has left the group.
 */
public final class GaveWayException extends RuntimeException {
  GaveWayException(String message) {
    super(message);
  }
}
