package io.gradwire;

/** Thrown when ranks disagree on their job, protocol, calls, layout, compression or weights. */
public final class MismatchException extends GradwireException {
  public MismatchException(String message) {
    super(message);
  }
}
