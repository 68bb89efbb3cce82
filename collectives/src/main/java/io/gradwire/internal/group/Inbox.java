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

/**
 * Carries events from the transport's thread to whichever thread drives the protocol. The
 * transport's windows bound the messages in it, and a connection adds one notice of room for each
 * time it was found full.
 */
public final class Inbox {
  private record Event(Runnable action, Runnable discard) {}

  private final BlockingQueue<Event> events = new LinkedBlockingQueue<>();
  private final Semaphore bell = new Semaphore(0);
  private final BooleanSupplier arrived = this::hasEvents;
  private final Crank crank;
  private volatile boolean attended;
  private volatile boolean urgentWaits;
  private volatile boolean closed;

  /** An inbox whose reader sleeps while it waits. */
  public Inbox() {
    this(Crank.NONE);
  }

  /** An inbox whose reader, in a call, first fetches its events itself. */
  Inbox(Crank crank) {
    this.crank = crank;
  }

  /** A listener whose calls reach {@code target} through this inbox. */
  public Connection.Listener relay(Connection.Listener target) {
    return new Relay(() -> target);
  }

  /** An acceptor whose connections reach {@code target} through this inbox. */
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

    /** A round's messages are of no use until the caller comes, so they wake no other thread. */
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
      // In this order, so that either we or a caller on its way out will ring.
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

  /** Has whoever drives the protocol run an action, or runs {@code instead} if nobody will. */
  public void post(Runnable action, Runnable instead) {
    add(action, instead, true);
    crank.recall();
  }

  /** Says whether a caller is waiting on this inbox, so that nobody else need be woken. */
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

  /** Runs the events that are there. */
  void drain() {
    urgentWaits = false;
    for (Event event = events.poll(); event != null; event = events.poll()) {
      event.action.run();
    }
  }

  /** Waits for an event, and runs it if it comes in time. Returns whether it did. */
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

  /** Waits for an event that should not wait for the next call. */
  void awaitUrgent(long timeoutNs) throws InterruptedException {
    if (bell.tryAcquire(timeoutNs, TimeUnit.NANOSECONDS)) {
      bell.drainPermits();
    }
  }

  public boolean isClosed() {
    return closed;
  }

  /** Frees what is there, and all that comes later. */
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
