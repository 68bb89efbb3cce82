package io.gradwire.spark;

import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;

/** Lets a test wait until a task in another process has reached a certain point. */
final class TaskArrivalGate implements AutoCloseable {
  private static final int PATIENCE_MS = 120_000;

  private final ServerSocket server = new ServerSocket(0, 16, InetAddress.getLoopbackAddress());

  TaskArrivalGate() throws IOException {
    server.setSoTimeout(PATIENCE_MS);
  }

  int port() {
    return server.getLocalPort();
  }

  /** Called by a task. */
  static void arrive(int port) throws IOException {
    try (Socket socket = new Socket(InetAddress.getLoopbackAddress(), port)) {
      new DataOutputStream(socket.getOutputStream()).writeLong(ProcessHandle.current().pid());
    }
  }

  /**
   * Waits for the next task to arrive, and returns its process, which must be one that this JVM
   * started.
   */
  ProcessHandle await() throws IOException {
    try (Socket socket = server.accept()) {
      long pid = new DataInputStream(socket.getInputStream()).readLong();
      return ProcessHandle.current()
          .descendants()
          .filter(process -> process.pid() == pid)
          .findFirst()
          .orElseThrow();
    }
  }

  @Override
  public void close() throws IOException {
    server.close();
  }
}
