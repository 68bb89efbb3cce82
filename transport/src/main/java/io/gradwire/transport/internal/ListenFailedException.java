package io.gradwire.transport.internal;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetSocketAddress;

/** Thrown when an address cannot be listened on, usually because its port is in use. */
public final class ListenFailedException extends UncheckedIOException {
  public ListenFailedException(InetSocketAddress address, String reason, IOException cause) {
    super("cannot listen on " + ErrorText.address(address) + " (" + reason + ")", cause);
  }
}
