package io.gradwire.transport.internal;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Semaphore;
import java.util.stream.Collectors;

/** A TCP proxy on loopback that records its traffic, and can stall or corrupt it. */
final class RecordingProxy implements AutoCloseable {
  /** One connection through the proxy. */
  static final class ProxiedSocket {
    final ByteArrayOutputStream up = new ByteArrayOutputStream();
    final ByteArrayOutputStream down = new ByteArrayOutputStream();
    private final Socket near;
    private final Socket far;
    private boolean held;
    private boolean garbles;

    private ProxiedSocket(Socket near, Socket far) {
      this.near = near;
      this.far = far;
    }

    synchronized void setHeld(boolean now) {
      held = now;
      notifyAll();
    }

    /** Flips a bit of the next bytes. */
    synchronized void garble() {
      garbles = true;
    }

    private synchronized void pass(byte[] bytes, int count) throws InterruptedException {
      while (held) {
        wait();
      }
      bytes[count - 1] ^= garbles ? 1 : 0;
      garbles = false;
    }

    private void copy(Socket from, Socket to, ByteArrayOutputStream record) {
      byte[] bytes = new byte[1 << 16];
      try (from;
          to) {
        for (int count; (count = from.getInputStream().read(bytes)) > 0; ) {
          pass(bytes, count);
          record.write(bytes, 0, count);
          to.getOutputStream().write(bytes, 0, count);
        }
      } catch (IOException | InterruptedException ended) {
        // Both sockets are closed, which notifies the two ends.
      }
    }

    void cut() throws IOException {
      near.close();
      far.close();
      setHeld(false);
    }
  }

  final List<ProxiedSocket> proxiedSockets = new CopyOnWriteArrayList<>();

  /** Gets one permit for each proxied socket. */
  final Semaphore arrivals = new Semaphore(0);

  private final ServerSocket port = new ServerSocket(0, 50, InetAddress.getLoopbackAddress());

  RecordingProxy(InetSocketAddress target) throws IOException {
    start(
        () -> {
          try {
            while (true) {
              ProxiedSocket proxiedSocket =
                  new ProxiedSocket(
                      port.accept(), new Socket(target.getAddress(), target.getPort()));
              proxiedSocket.near.setTcpNoDelay(true);
              proxiedSocket.far.setTcpNoDelay(true);
              proxiedSockets.add(proxiedSocket);
              arrivals.release();
              start(
                  () ->
                      proxiedSocket.copy(proxiedSocket.near, proxiedSocket.far, proxiedSocket.up));
              start(
                  () ->
                      proxiedSocket.copy(
                          proxiedSocket.far, proxiedSocket.near, proxiedSocket.down));
            }
          } catch (IOException closed) {
            // The test is over.
          }
        });
  }

  private static void start(Runnable work) {
    Thread thread = new Thread(work);
    thread.setDaemon(true);
    thread.start();
  }

  InetSocketAddress address() {
    return (InetSocketAddress) port.getLocalSocketAddress();
  }

  /** Returns all recorded traffic, with one character per byte. */
  String capture() {
    return proxiedSockets.stream()
        .map(
            proxiedSocket ->
                proxiedSocket.up.toString(ISO_8859_1) + proxiedSocket.down.toString(ISO_8859_1))
        .collect(Collectors.joining());
  }

  @Override
  public void close() throws IOException {
    port.close();
    for (ProxiedSocket proxiedSocket : proxiedSockets) {
      proxiedSocket.cut();
    }
  }
}
