package io.gradwire.internal.group;

import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Parcel;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/**
 * Carries events from the transport's thread to the caller's. The transport's windows bound the
 * messages in it, and a connection adds one notice of room for each time it was found full.
 */
final class Inbox {
  /** Something that happened on the connection to a rank. */
  sealed interface Event {}

  record Received(int rank, Parcel parcel) implements Event {}

  record Closed(int rank, String reason) implements Event {}

  /** Nothing to read, but something to look at again. */
  record Wake() implements Event {}

  private final BlockingQueue<Event> events = new LinkedBlockingQueue<>();

  Connection.Listener listener(int rank) {
    return new Connection.Listener() {
      @Override
      public void received(Parcel parcel) {
        events.add(new Received(rank, parcel));
      }

      @Override
      public void writable() {
        wake();
      }

      @Override
      public void closed(String reason) {
        events.add(new Closed(rank, reason));
      }
    };
  }

  void wake() {
    events.add(new Wake());
  }

  @Nullable Event poll() {
    return events.poll();
  }

  @Nullable Event await(long timeoutNs) throws InterruptedException {
    return events.poll(timeoutNs, TimeUnit.NANOSECONDS);
  }

  void discard() {
    for (Event event = poll(); event != null; event = poll()) {
      if (event instanceof Received received) {
        received.parcel.close();
      }
    }
  }
}
