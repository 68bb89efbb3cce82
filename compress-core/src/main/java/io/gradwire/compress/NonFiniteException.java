package io.gradwire.compress;

/** A gradient holds NaN or infinity, or would overflow a residual. No state has changed. */
public final class NonFiniteException extends IllegalArgumentException {
  public NonFiniteException(String message) {
    super(message);
  }
}
