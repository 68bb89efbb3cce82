package io.gradwire.server.internal.run;

import io.gradwire.internal.group.EventQueue;
import io.gradwire.internal.group.PauseAwareClock;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.server.internal.serve.ServerProtocol;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.gradwire.transport.internal.trust.TrustConfig;
import io.netty.buffer.ByteBuf;
import java.security.SecureRandom;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/**
 * The single thread that runs a server's or a client's protocol and codecs. The transport's thread
 * only moves bytes.
 */
final class ProtocolThread implements ProtocolEnvironment {
  /** Limits a batch of events, so that a steady stream of input cannot delay the replies. */
  private static final int MAX_EVENTS_PER_BATCH = 1024;

  private static final Duration STOP_TIMEOUT = Duration.ofSeconds(30);

  /**
   * The state machine that the thread drives: {@code react} runs after each batch of events, and
   * {@code tick} periodically.
   */
  interface Handler {
    void react();

    void tick();

    /** Called last. The cause is null after a requested stop. */
    void stopped(@Nullable Throwable cause);
  }

  private final Transport transport;
  private final EventQueue eventQueue = new EventQueue();
  private final PauseAwareClock clock = new PauseAwareClock(10 * ServerProtocol.TICK_NS);
  private final SecureRandom random = new SecureRandom();
  private @Nullable Thread thread;
  private volatile boolean stopping;

  ProtocolThread(Transport transport) {
    this.transport = transport;
    eventQueue.setCallerWaiting(true);
  }

  void start(String name, Handler handler) {
    thread = new Thread(() -> run(handler), name);
    thread.setDaemon(true);
    thread.start();
  }

  private void run(Handler handler) {
    Throwable cause = null;
    try {
      long dueNs = nowNs() + ServerProtocol.TICK_NS;
      while (!stopping) {
        int events = 0;
        while (events < MAX_EVENTS_PER_BATCH
            && eventQueue.runNext(events == 0 ? dueNs - nowNs() : 0)) {
          events++;
        }
        handler.react();
        if (nowNs() >= dueNs) {
          handler.tick();
          dueNs = nowNs() + ServerProtocol.TICK_NS;
        }
      }
    } catch (InterruptedException | RuntimeException | Error e) {
      cause = e;
    } finally {
      try {
        handler.stopped(cause);
      } finally {
        eventQueue.close();
      }
    }
  }

  Transport.Acceptor wrapAcceptor(Transport.Acceptor target) {
    return eventQueue.queueingAcceptor(target);
  }

  /** Runs an action on the thread, or runs {@code ifStopped} if the thread has stopped. */
  void post(Runnable action, Runnable ifStopped) {
    eventQueue.post(action, ifStopped);
  }

  /**
   * Stops the thread, and waits for its current work, such as writing a snapshot. An interrupt does
   * not end the wait, and the interrupt flag is restored.
   */
  void stop() {
    stopping = true;
    eventQueue.post(() -> {}, () -> {});
    Thread running = thread;
    if (running == null) {
      eventQueue.close();
    } else if (!running.equals(Thread.currentThread())) {
      boolean interrupted = false;
      long endNs = System.nanoTime() + STOP_TIMEOUT.toNanos();
      while (running.isAlive() && endNs - System.nanoTime() > 0) {
        try {
          TimeUnit.NANOSECONDS.timedJoin(running, endNs - System.nanoTime());
        } catch (InterruptedException e) {
          interrupted = true;
        }
      }
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  /** Resolves the host name on each dial, since a restarted server may have a new address. */
  @Override
  public void dial(
      HostPort address, ExpectedPeer expectedPeer, byte[] hello, Connection.Listener listener) {
    transport.dial(
        address.unresolved(), expectedPeer, hello, eventQueue.queueingListener(listener));
  }

  @Override
  public TrustConfig trust() {
    return transport.settings().trust();
  }

  @Override
  public ByteBuf allocate(int bytes) {
    return transport.allocate(bytes);
  }

  @Override
  public long nowNs() {
    return clock.nowNs();
  }

  @Override
  public long newIncarnation() {
    return random.nextLong();
  }

  @Override
  public long bytesSent() {
    return transport.bytesSent();
  }

  @Override
  public long bytesReceived() {
    return transport.bytesReceived();
  }
}
