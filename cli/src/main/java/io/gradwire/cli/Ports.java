package io.gradwire.cli;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;

/** Ports on this machine, for those who must know one before they listen on it. */
final class Ports {
  static final String LOOPBACK = InetAddress.getLoopbackAddress().getHostAddress();

  private Ports() {}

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
