package io.gradwire.internal.wire;

/** A peer broke the protocol. The message is a phrase that reads well after the peer's name. */
public final class MalformedMessageException extends RuntimeException {
  public MalformedMessageException(String phrase) {
    super(phrase);
  }

  public String messageWithRemedy() {
    return getMessage() + "; this is a fault of gradwire or of the network, so please report it";
  }
}
