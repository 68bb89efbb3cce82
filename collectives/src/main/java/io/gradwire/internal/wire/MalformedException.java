package io.gradwire.internal.wire;

/** A peer broke the protocol. The message is a phrase that follows the peer's name. */
public final class MalformedException extends RuntimeException {
  public MalformedException(String phrase) {
    super(phrase);
  }
}
