package io.gradwire.server.internal.run;

import io.gradwire.internal.group.Inbox;
import io.gradwire.internal.group.WakingClock;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.wire.Network;
import io.gradwire.server.internal.serve.Service;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.trust.Party;
import io.gradwire.transport.internal.trust.Trust;
import io.netty.buffer.ByteBuf;
import java.security.SecureRandom;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/** The single thread that runs a server's or a client's protocol and codecs. The transport's thread only moves bytes. */
final class Loop implements Network {
  /** Limits a batch of events, so that a steady stream of input cannot delay the replies. */
  private static final int EVENTS_AT_ONCE = 1024;

  private static final Duration TIME_TO_STOP = Duration.ofSeconds(30);

  /** The state machine that the thread drives: {@code react} runs after each batch of events, and {@code tick} periodically. */
  interface Program {
    void react();

    void tick();

    /** Called last. The cause is null after a requested stop. */
    void stopped(@Nullable Throwable cause);
  }

  private final Transport transport;
  private final Inbox inbox = new Inbox();
  private final WakingClock clock = new WakingClock(10 * Service.TICK_NS);
  private final SecureRandom random = new SecureRandom();
  private @Nullable Thread thread;
  private volatile boolean stopping;

  Loop(Transport transport) {
    this.transport = transport;
    inbox.setAttended(true);
  }

  void start(String name, Program program) {
    thread = new Thread(() -> run(program), name);
    thread.setDaemon(true);
    thread.start();
  }

  private void run(Program program) {
    Throwable cause = null;
    try {
      long dueNs = nowNs() + Service.TICK_NS;
      while (!stopping) {
        int events = 0;
        while (events < EVENTS_AT_ONCE && inbox.runNext(events == 0 ? dueNs - nowNs() : 0)) {
          events++;
        }
        program.react();
        if (nowNs() >= dueNs) {
          program.tick();
          dueNs = nowNs() + Service.TICK_NS;
        }
      }
    } catch (InterruptedException | RuntimeException | Error e) {
      cause = e;
    } finally {
      try {
        program.stopped(cause);
      } finally {
        inbox.close();
      }
    }
  }

  Transport.Acceptor accepting(Transport.Acceptor target) {
    return inbox.acceptor(target);
  }

  /** Runs an action on the thread, or runs {@code ifStopped} if the thread has stopped. */
  void post(Runnable action, Runnable instead) {
    inbox.post(action, instead);
  }

  /** Stops the thread, and waits for its current work, such as writing a snapshot. An interrupt does not end the wait, and the interrupt flag is restored. */
  void stop() {
    stopping = true;
    inbox.post(() -> {}, () -> {});
    Thread running = thread;
    if (running == null) {
      inbox.close();
    } else if (!running.equals(Thread.currentThread())) {
      boolean interrupted = false;
      long endNs = System.nanoTime() + TIME_TO_STOP.toNanos();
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
  public void dial(Endpoint address, Party party, byte[] greeting, Connection.Listener listener) {
    transport.dial(address.unresolved(), party, greeting, inbox.relay(listener));
  }

  @Override
  public Trust trust() {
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
