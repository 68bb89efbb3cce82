package io.gradwire.server.internal.runtime;

import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.server.internal.handler.ServerProtocol;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.runner.EventQueue;
import io.gradwire.transport.internal.runner.PauseAwareClock;
import io.gradwire.transport.internal.runner.ProtocolThread;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.gradwire.transport.internal.trust.TrustConfig;
import io.netty.buffer.ByteBuf;
import java.security.SecureRandom;
import java.time.Duration;

/**
 * The {@link ProtocolEnvironment} of a real server or client: its transport, and the single thread
 * that runs its protocol and codecs.
 */
final class ServerEnvironment implements ProtocolEnvironment {
  private static final Duration STOP_TIMEOUT = Duration.ofSeconds(30);

  private final Transport transport;
  private final EventQueue eventQueue = new EventQueue();
  private final ProtocolThread thread = new ProtocolThread(eventQueue, ServerProtocol.TICK_NS);
  private final PauseAwareClock clock = new PauseAwareClock(10 * ServerProtocol.TICK_NS);
  private final SecureRandom random = new SecureRandom();

  ServerEnvironment(Transport transport) {
    this.transport = transport;
  }

  void start(String threadName, ProtocolThread.Handler handler) {
    thread.start(threadName, handler);
  }

  Transport.Acceptor wrapAcceptor(Transport.Acceptor target) {
    return eventQueue.queueingAcceptor(target);
  }

  /** Runs an action on the thread, or runs {@code ifStopped} if the thread has stopped. */
  void post(Runnable action, Runnable ifStopped) {
    eventQueue.post(action, ifStopped);
  }

  /** Stops the thread, and waits for its current work, such as writing a snapshot. */
  void stop() {
    thread.stop(STOP_TIMEOUT);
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
