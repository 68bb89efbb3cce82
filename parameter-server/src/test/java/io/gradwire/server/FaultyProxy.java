package io.gradwire.server;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/**
 * A TCP proxy on loopback in front of one server, with which tests delay bytes or break
 * connections.
 */
final class FaultyProxy implements AutoCloseable {
  /** Controls the flow of bytes in one direction. */
  static final class Valve {
    private long allowed = Long.MAX_VALUE;
    private boolean held;

    /** Lets this many more bytes through, and then holds the rest back. */
    synchronized void holdAfter(long bytes) {
      allowed = bytes;
      held = false;
      notifyAll();
    }

    void release() {
      holdAfter(Long.MAX_VALUE);
    }

    /** Waits until the allowed bytes have passed and the next one is being held back. */
    synchronized void awaitHeld() throws InterruptedException {
      while (!held) {
        wait();
      }
    }

    private synchronized int admit(int bytes) throws InterruptedException {
      while (allowed == 0) {
        if (!held) {
          held = true;
          notifyAll();
        }
        wait();
      }
      int count = (int) Math.min(bytes, allowed);
      allowed -= count;
      return count;
    }
  }

  /** From the client to the server. */
  final Valve up = new Valve();

  final Valve down = new Valve();

  private final ServerSocket listener = new ServerSocket(0, 50, InetAddress.getLoopbackAddress());
  private final ExecutorService threads = Executors.newCachedThreadPool();
  private final List<Socket> sockets = new ArrayList<>();
  private boolean dead;

  FaultyProxy(int port) throws IOException {
    threads.submit(
        () -> {
          while (true) {
            connect(listener.accept(), port);
          }
        });
  }

  String address() {
    return "127.0.0.1:" + listener.getLocalPort();
  }

  private synchronized void connect(Socket client, int port) throws IOException {
    if (dead) {
      client.close();
      return;
    }
    Socket server = new Socket(InetAddress.getLoopbackAddress(), port);
    sockets.addAll(List.of(client, server));
    threads.submit(() -> copy(client, server, up));
    threads.submit(() -> copy(server, client, down));
  }

  private static Void copy(Socket from, Socket to, Valve valve) throws Exception {
    try (from;
        to) {
      to.setTcpNoDelay(true);
      byte[] bytes = new byte[1 << 16];
      for (int size; (size = from.getInputStream().read(bytes)) > 0; ) {
        for (int at = 0, count; at < size; at += count) {
          count = valve.admit(size - at);
          to.getOutputStream().write(bytes, at, count);
        }
      }
    }
    return null;
  }

  /**
   * Breaks every connection, and discards the bytes that were held back. New connections work
   * normally.
   */
  synchronized void cut() throws IOException {
    for (Socket socket : sockets) {
      socket.close();
    }
    sockets.clear();
    up.release();
    down.release();
  }

  /** While the proxy is dead, it breaks new connections too. */
  synchronized void setDead(boolean now) throws IOException {
    dead = now;
    cut();
  }

  @Override
  public void close() throws IOException {
    listener.close();
    setDead(true);
    threads.shutdownNow();
  }
}
