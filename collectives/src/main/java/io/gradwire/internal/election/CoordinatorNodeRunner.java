package io.gradwire.internal.election;

import io.gradwire.internal.membership.Coordinator;
import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.membership.CoordinatorPort;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.internal.wire.TransportEnvironment;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.runner.ProtocolEventQueue;
import io.gradwire.transport.internal.runner.ProtocolThread;
import java.security.SecureRandom;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Runs a {@link CoordinatorNode} on a thread of its own and a transport. The node starts when it is
 * first dialled, so a worker whose job has a separate coordinator has no such thread. Any thread
 * may call.
 */
public final class CoordinatorNodeRunner extends TransportEnvironment {
  private static final Logger LOG = LoggerFactory.getLogger(CoordinatorNodeRunner.class);
  private static final Duration STOP_TIMEOUT = Duration.ofSeconds(5);

  private final Function<ProtocolEnvironment, CoordinatorNode> factory;
  private final ProtocolThread thread;
  private final String job;
  private final AtomicBoolean started = new AtomicBoolean();
  private final CompletableFuture<Throwable> failure = new CompletableFuture<>();
  private final CountDownLatch unneeded = new CountDownLatch(1);
  private volatile boolean retiring;
  private volatile Consumer<CoordinatorNode> tickListener = node -> {};

  /** Only the node's thread uses it. */
  private @Nullable Handler handler;

  public CoordinatorNodeRunner(
      Transport transport, Function<ProtocolEnvironment, CoordinatorNode> factory) {
    super(transport, new ProtocolEventQueue(), Coordinator.TICK_NS);
    this.factory = factory;
    job = transport.settings().job();
    thread = new ProtocolThread(eventQueue, Coordinator.TICK_NS);
  }

  /** Draws the number of a new node. */
  public static long newNodeNumber() {
    return new SecureRandom().nextLong() | 1;
  }

  /** Whether a connection with this hello is for a node, and not for a worker's link. */
  public static boolean isForNode(byte[] hello) {
    return hello.length > 0 && Byte.toUnsignedInt(hello[0]) >= CoordinatorMessage.FIRST_TYPE;
  }

  /** Has the node's thread call the listener after each tick. */
  public void setTickListener(Consumer<CoordinatorNode> listener) {
    tickListener = listener;
  }

  public void start() {
    if (started.compareAndSet(false, true)) {
      thread.start(
          "gradwire-election",
          new ProtocolThread.Handler() {
            @Override
            public void react() {
              handler().node.advance();
            }

            @Override
            public void tick() {
              onTick(handler().node);
            }

            @Override
            public void stopped(@Nullable Throwable cause) {
              onStopped(cause);
            }
          });
    }
  }

  private record Handler(CoordinatorNode node, Transport.Acceptor acceptor) {}

  private Handler handler() {
    if (handler == null) {
      CoordinatorNode node = factory.apply(this);
      handler = new Handler(node, node.acceptor(job));
      node.tick();
    }
    return handler;
  }

  private void onTick(CoordinatorNode node) {
    if (retiring) {
      node.retire();
    }
    node.tick();
    tickListener.accept(node);
    if (retiring && !node.isNeeded()) {
      unneeded.countDown();
    }
  }

  private void onStopped(@Nullable Throwable cause) {
    try {
      if (cause != null) {
        LOG.error("This process can no longer be the coordinator", cause);
        failure.complete(cause);
      }
      if (handler != null) {
        handler.node.close();
      }
    } finally {
      unneeded.countDown();
    }
  }

  /** Returns the acceptor for a port that serves only this node. */
  public Transport.Acceptor acceptor() {
    Transport.Acceptor queued =
        eventQueue.queueingAcceptor(
            (connection, hello) -> handler().acceptor.accepted(connection, hello));
    return new CoordinatorPort(
        (connection, hello) -> {
          start();
          return queued.accepted(connection, hello);
        },
        reason -> eventQueue.post(() -> handler().node.recordRejection(reason), () -> {}));
  }

  /** Returns a future that completes if the node fails. */
  public CompletableFuture<Throwable> failure() {
    return failure;
  }

  /** Asks to be replaced, and returns whether the node has become unneeded within the timeout. */
  public boolean retire(Duration timeout) throws InterruptedException {
    retiring = true;
    return !started.get() || unneeded.await(timeout.toNanos(), TimeUnit.NANOSECONDS);
  }

  /** Stops the node. The caller closes the transport. */
  public void stop() {
    started.set(true);
    thread.stop(STOP_TIMEOUT);
    eventQueue.close();
  }
}
