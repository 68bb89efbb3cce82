package io.gradwire.internal.wire;

/** A peer broke the protocol. The message is a phrase that reads well after the peer's name. */
public final class MalformedException extends RuntimeException {
  public MalformedException(String phrase) {
    super(phrase);
  }

  public String phrase() {
    return getMessage() + "; this is a fault of gradwire or of the network, so please report it";
  }
}
