package io.gradwire.cli;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.Objects;

/** Ports on this machine, for those who must know one before they listen on it. */
final class Ports {
  static final String LOOPBACK = InetAddress.getLoopbackAddress().getHostAddress();

  private Ports() {}

  /** Adds what to do to a failure to listen. */
  static UncheckedIOException withRemedy(UncheckedIOException failure) {
    return new UncheckedIOException(
        failure.getMessage()
            + "; stop what holds the port, or choose another with --port, on an address of this"
            + " machine",
        Objects.requireNonNull(failure.getCause()));
  }

  /** One that is free at this moment. */
  static int free() {
    try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      return socket.getLocalPort();
    } catch (IOException e) {
      throw new UncheckedIOException(
          "cannot find a free port (" + e.getMessage() + "); check that loopback is up", e);
    }
  }
}
