package io.gradwire.internal.exchange;

/** This worker has left the group, because it made a call that {@linkplain Call#yielding leaves on a mismatch} and another member made a different call. */
public final class GaveWayException extends RuntimeException {
  GaveWayException(String message) {
    super(message);
  }
}
