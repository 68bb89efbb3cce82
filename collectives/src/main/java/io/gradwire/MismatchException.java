package io.gradwire;

/** Ranks disagree on their job, protocol, calls, layout, compression or weights. */
public final class MismatchException extends GradwireException {
  public MismatchException(String message) {
    super(message);
  }
}
