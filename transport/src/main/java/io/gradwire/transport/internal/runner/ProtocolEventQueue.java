package io.gradwire.transport.internal.runner;

import static java.util.Objects.requireNonNull;

import io.gradwire.transport.internal.BusyPoller;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.Transport;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.BooleanSupplier;
import java.util.function.Predicate;
import java.util.function.Supplier;

/**
 * Passes events from the transport's I/O thread to whichever thread runs the protocol. Its size is
 * bounded: the transport's flow-control windows limit the messages, and a connection adds one
 * writability event for each time that it was found full.
 */
public final class ProtocolEventQueue {
  private record Event(Runnable action, Runnable discard) {}

  private final BlockingQueue<Event> events = new LinkedBlockingQueue<>();
  private final Semaphore wakeups = new Semaphore(0);
  private final BooleanSupplier eventsReady = this::hasEvents;
  private final BusyPoller poller;
  private final Predicate<InboundMessage> isUrgent;
  private volatile boolean callerWaiting;
  private volatile boolean hasUrgentEvent;
  private volatile boolean closed;

  /** Creates a queue that only a {@link ProtocolThread} reads. Every event wakes it. */
  public ProtocolEventQueue() {
    this(BusyPoller.NONE, message -> true);
  }

  /**
   * Creates a queue that callers read too. A caller polls the sockets itself before it sleeps.
   *
   * @param isUrgent whether a message wakes the background thread, or can wait for the next call
   */
  public ProtocolEventQueue(BusyPoller poller, Predicate<InboundMessage> isUrgent) {
    this.poller = poller;
    this.isUrgent = isUrgent;
  }

  /** Returns a listener whose calls reach {@code target} through this queue. */
  public Connection.Listener queueingListener(Connection.Listener target) {
    return new QueueingListener(() -> target);
  }

  /** Returns an acceptor whose connections reach {@code target} through this queue. */
  public Transport.Acceptor queueingAcceptor(Transport.Acceptor target) {
    return (connection, hello) -> {
      AtomicReference<Connection.Listener> listener = new AtomicReference<>();
      add(() -> listener.set(target.accepted(connection, hello)), connection::abort, true);
      return new QueueingListener(() -> requireNonNull(listener.get()));
    };
  }

  private final class QueueingListener implements Connection.Listener {
    private final Supplier<Connection.Listener> target;

    QueueingListener(Supplier<Connection.Listener> target) {
      this.target = target;
    }

    @Override
    public void opened(Connection connection) {
      add(() -> target.get().opened(connection), connection::abort, true);
    }

    @Override
    public void received(InboundMessage message) {
      add(() -> target.get().received(message), message::close, isUrgent.test(message));
    }

    @Override
    public void writable() {
      add(() -> target.get().writable(), ProtocolEventQueue::doNothing, true);
    }

    @Override
    public void stalled(boolean silent) {
      add(() -> target.get().stalled(silent), ProtocolEventQueue::doNothing, true);
    }

    @Override
    public void closed(CloseReason closeReason, String reason) {
      add(() -> target.get().closed(closeReason, reason), ProtocolEventQueue::doNothing, true);
    }
  }

  private void add(Runnable action, Runnable discard, boolean urgent) {
    events.add(new Event(action, discard));
    if (closed) {
      discardAll();
    } else if (urgent) {
      // Set the flag before checking for a caller, so that either this thread or a caller that is
      // just returning wakes the background thread.
      hasUrgentEvent = true;
      if (!callerWaiting) {
        wakeups.release();
      }
    }
  }

  private static void doNothing() {}

  /** Wakes whichever thread runs the protocol. */
  public void wake() {
    add(ProtocolEventQueue::doNothing, ProtocolEventQueue::doNothing, true);
  }

  /**
   * Runs an action on the thread that runs the protocol, or runs {@code ifClosed} if the queue is
   * closed first.
   */
  public void post(Runnable action, Runnable ifClosed) {
    add(action, ifClosed, true);
    poller.resumeIoThread();
  }

  /**
   * Sets whether a caller is waiting on this queue, in which case the background thread need not be
   * woken.
   */
  public void setCallerWaiting(boolean waiting) {
    callerWaiting = waiting;
    if (waiting) {
      poller.beginCall();
    } else {
      poller.endCall();
    }
    if (!waiting && hasUrgentEvent) {
      wakeups.release();
    }
  }

  private boolean hasEvents() {
    return !events.isEmpty();
  }

  /** Runs all queued events. */
  public void drain() {
    hasUrgentEvent = false;
    for (Event event = events.poll(); event != null; event = events.poll()) {
      event.action.run();
    }
  }

  /** Waits for one event and runs it. Returns false on a timeout. */
  public boolean runNext(long timeoutNs) throws InterruptedException {
    if (timeoutNs > 0 && !hasEvents()) {
      poller.pollUntil(eventsReady);
    }
    Event event = events.poll(timeoutNs, TimeUnit.NANOSECONDS);
    if (event != null) {
      event.action.run();
    }
    return event != null;
  }

  /** Waits for an event that must be handled before the program's next call. */
  void awaitUrgent(long timeoutNs) throws InterruptedException {
    if (wakeups.tryAcquire(timeoutNs, TimeUnit.NANOSECONDS)) {
      wakeups.drainPermits();
    }
  }

  boolean isClosed() {
    return closed;
  }

  /** Discards the queued events and all later ones. */
  public void close() {
    closed = true;
    wakeups.release();
    discardAll();
  }

  private void discardAll() {
    for (Event event = events.poll(); event != null; event = events.poll()) {
      event.discard.run();
    }
  }
}
