package io.gradwire.cli.process;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.Objects;

/** Finds free ports on this machine, for processes whose port must be known before they listen. */
public final class LocalPorts {
  public static final String LOOPBACK = InetAddress.getLoopbackAddress().getHostAddress();

  private LocalPorts() {}

  /** Appends the remedy to the message of a failure to listen. */
  public static UncheckedIOException withRemedy(UncheckedIOException failure) {
    return new UncheckedIOException(
        failure.getMessage()
            + "; stop what holds the port, or choose another with --port, on an address of this"
            + " machine",
        Objects.requireNonNull(failure.getCause()));
  }

  /** Returns a port that is free at this moment. It is not reserved. */
  public static int findFree() {
    try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      return socket.getLocalPort();
    } catch (IOException e) {
      throw new UncheckedIOException(
          "cannot find a free port (" + e.getMessage() + "); check that loopback is up", e);
    }
  }
}
