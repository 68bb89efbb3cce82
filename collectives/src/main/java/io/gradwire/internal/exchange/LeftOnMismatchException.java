package io.gradwire.internal.exchange;

/**
 * This worker has left the group, because it made a call that {@linkplain
 * CallSignature#leavingOnMismatch leaves on a mismatch} and another member made a different call.
 */
public final class LeftOnMismatchException extends RuntimeException {
  LeftOnMismatchException(String message) {
    super(message);
  }
}
