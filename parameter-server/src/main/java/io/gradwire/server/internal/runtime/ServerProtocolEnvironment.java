package io.gradwire.server.internal.runtime;

import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.internal.wire.TransportEnvironment;
import io.gradwire.server.internal.handler.ServerStateMachine;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.runner.ProtocolEventQueue;
import io.gradwire.transport.internal.runner.ProtocolThread;
import java.time.Duration;

/**
 * The {@link ProtocolEnvironment} of a real server or client: its transport, and the single thread
 * that runs its protocol and codecs.
 */
final class ServerProtocolEnvironment extends TransportEnvironment {
  private static final Duration STOP_TIMEOUT = Duration.ofSeconds(30);

  private final ProtocolThread thread = new ProtocolThread(eventQueue, ServerStateMachine.TICK_NS);

  ServerProtocolEnvironment(Transport transport) {
    super(transport, new ProtocolEventQueue(), ServerStateMachine.TICK_NS);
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
}
