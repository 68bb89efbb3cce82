package io.gradwire.internal.group;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.exchange.Message;
import io.gradwire.internal.mesh.Tether;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Crank;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Parcel;
import io.gradwire.transport.internal.Transport;
import io.netty.buffer.ByteBuf;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;

/** Passes events from the transport's I/O thread to whichever thread runs the protocol. Its size is bounded: the transport's flow-control windows limit the messages, and a connection adds one writability event for each time that it was found full. */
public final class Inbox {
  private record Event(Runnable action, Runnable discard) {}

  private final BlockingQueue<Event> events = new LinkedBlockingQueue<>();
  private final Semaphore bell = new Semaphore(0);
  private final BooleanSupplier arrived = this::hasEvents;
  private final Crank crank;
  private volatile boolean attended;
  private volatile boolean urgentWaits;
  private volatile boolean closed;

  /** Creates a queue whose reader sleeps while it waits. */
  public Inbox() {
    this(Crank.NONE);
  }

  /** Creates a queue whose reader, during a call, polls the sockets itself before it sleeps. */
  Inbox(Crank crank) {
    this.crank = crank;
  }

  /** Returns a listener whose calls reach {@code target} through this queue. */
  public Connection.Listener relay(Connection.Listener target) {
    return new Relay(() -> target);
  }

  /** Returns an acceptor whose connections reach {@code target} through this queue. */
  public Transport.Acceptor acceptor(Transport.Acceptor target) {
    return (connection, greeting) -> {
      AtomicReference<Connection.Listener> listener = new AtomicReference<>();
      add(() -> listener.set(target.accepted(connection, greeting)), connection::abort, true);
      return new Relay(() -> requireNonNull(listener.get()));
    };
  }

  private final class Relay implements Connection.Listener {
    private final Supplier<Connection.Listener> target;

    Relay(Supplier<Connection.Listener> target) {
      this.target = target;
    }

    @Override
    public void opened(Connection connection) {
      add(() -> target.get().opened(connection), connection::abort, true);
    }

    /** A round's messages are useless until the program makes its call, so they do not wake the background thread. */
    @Override
    public void received(Parcel parcel) {
      ByteBuf bytes = parcel.bytes();
      int kind = bytes.isReadable() ? bytes.getUnsignedByte(bytes.readerIndex()) : 0;
      add(
          () -> target.get().received(parcel),
          parcel::close,
          !Message.isKind(kind) && kind != Tether.ACK);
    }

    @Override
    public void writable() {
      wake();
    }

    @Override
    public void stalled(boolean silent) {
      add(() -> target.get().stalled(silent), Inbox::nothing, true);
    }

    @Override
    public void closed(Ending ending, String reason) {
      add(() -> target.get().closed(ending, reason), Inbox::nothing, true);
    }
  }

  private void add(Runnable action, Runnable discard, boolean urgent) {
    events.add(new Event(action, discard));
    if (closed) {
      discardAll();
    } else if (urgent) {
      // Set the flag before checking for a caller, so that either this thread or a caller that is
      // just returning wakes the background thread.
      urgentWaits = true;
      if (!attended) {
        bell.release();
      }
    }
  }

  private static void nothing() {}

  void wake() {
    add(Inbox::nothing, Inbox::nothing, true);
  }

  /** Runs an action on the thread that runs the protocol, or runs {@code instead} if the queue is closed first. */
  public void post(Runnable action, Runnable instead) {
    add(action, instead, true);
    crank.recall();
  }

  /** Sets whether a caller is waiting on this queue, in which case the background thread need not be woken. */
  public void setAttended(boolean now) {
    attended = now;
    if (now) {
      crank.grip();
    } else {
      crank.letGo();
    }
    if (!now && urgentWaits) {
      bell.release();
    }
  }

  private boolean hasEvents() {
    return !events.isEmpty();
  }

  /** Runs all queued events. */
  void drain() {
    urgentWaits = false;
    for (Event event = events.poll(); event != null; event = events.poll()) {
      event.action.run();
    }
  }

  /** Waits for one event and runs it. Returns false on a timeout. */
  public boolean runNext(long timeoutNs) throws InterruptedException {
    if (timeoutNs > 0 && !hasEvents()) {
      crank.turnUntil(arrived);
    }
    Event event = events.poll(timeoutNs, TimeUnit.NANOSECONDS);
    if (event != null) {
      event.action.run();
    }
    return event != null;
  }

  /** Waits for an event that must be handled before the program's next call. */
  void awaitUrgent(long timeoutNs) throws InterruptedException {
    if (bell.tryAcquire(timeoutNs, TimeUnit.NANOSECONDS)) {
      bell.drainPermits();
    }
  }

  public boolean isClosed() {
    return closed;
  }

  /** Discards the queued events and all later ones. */
  public void close() {
    closed = true;
    bell.release();
    discardAll();
  }

  private void discardAll() {
    for (Event event = events.poll(); event != null; event = events.poll()) {
      event.discard.run();
    }
  }
}
