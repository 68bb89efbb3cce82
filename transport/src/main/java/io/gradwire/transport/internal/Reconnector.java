package io.gradwire.transport.internal;

import java.time.Duration;
import java.util.function.Consumer;
import java.util.function.DoubleSupplier;
import java.util.function.LongSupplier;
import org.jspecify.annotations.Nullable;

/**
 * Makes one attempt at a time to connect to a peer, and decides when the next is due: at once after
 * the first failure, and then after pauses that double. Each pause is shortened at random by up to
 * half, so that workers that lost a peer together do not dial it together.
 *
 * <p>An attempt lasts until its connection closes. Once the owner has ended an attempt, its
 * listener hears no more of it. The class has no thread or clock of its own, so the simulation runs
 * it too.
 */
public final class Reconnector {
  private static final long FIRST_PAUSE_NS = 20_000_000;

  private final Consumer<Connection.Listener> dialler;
  private final LongSupplier clockNs;
  private final DoubleSupplier random;
  private final long maxPauseNs;
  private @Nullable Attempt current;
  private long pauseNs;
  private long dueNs;

  /** The random source returns numbers from 0 to 1. */
  public Reconnector(
      Consumer<Connection.Listener> dialler,
      LongSupplier clockNs,
      DoubleSupplier random,
      Duration maxPause) {
    this.dialler = dialler;
    this.clockNs = clockNs;
    this.random = random;
    maxPauseNs = maxPause.toNanos();
    dueNs = clockNs.getAsLong();
  }

  /** Whether there is no attempt, and the pause after the last failure is over. */
  public boolean isDue() {
    return current == null && clockNs.getAsLong() - dueNs >= 0;
  }

  /** Starts an attempt, whose events go to the listener. */
  public void dial(Connection.Listener listener) {
    close();
    current = new Attempt(listener);
    dialler.accept(current);
  }

  /** Returns the current attempt's connection, or null if none is open. */
  public @Nullable Connection connection() {
    return current == null ? null : current.connection;
  }

  /** Call it when the peer has proved to work, so that the next failure is retried at once. */
  public void resetBackoff() {
    pauseNs = 0;
  }

  /** Ends the current attempt, if any, as a failure, and aborts its connection. */
  public void abort() {
    if (current != null) {
      end(Connection::abort);
      backOff();
    }
  }

  /** Ends the current attempt, if any, and closes its connection gracefully. */
  public void close() {
    end(Connection::close);
  }

  /** Leaves the current attempt to its listener, which goes on receiving its events. */
  public void detach() {
    current = null;
  }

  private void end(Consumer<Connection> disconnect) {
    Attempt last = current;
    current = null;
    if (last != null) {
      last.ended = true;
      if (last.connection != null) {
        disconnect.accept(last.connection);
      }
    }
  }

  private void backOff() {
    dueNs = clockNs.getAsLong() + (long) ((double) pauseNs * (1 - random.getAsDouble() / 2));
    pauseNs = Math.min(maxPauseNs, Math.max(FIRST_PAUSE_NS, 2 * pauseNs));
  }

  private final class Attempt implements Connection.Listener {
    private final Connection.Listener listener;
    private @Nullable Connection connection;
    private boolean ended;

    Attempt(Connection.Listener listener) {
      this.listener = listener;
    }

    @Override
    public void opened(Connection opened) {
      if (ended) {
        opened.abort();
      } else {
        connection = opened;
        listener.opened(opened);
      }
    }

    @Override
    public void received(InboundMessage message) {
      if (ended) {
        message.close();
      } else {
        listener.received(message);
      }
    }

    @Override
    public void writable() {
      if (!ended) {
        listener.writable();
      }
    }

    @Override
    public void stalled(boolean isStalled) {
      if (!ended) {
        listener.stalled(isStalled);
      }
    }

    @Override
    public void closed(CloseReason closeReason, String reason) {
      if (equals(current)) {
        current = null;
        backOff();
      }
      if (!ended) {
        listener.closed(closeReason, reason);
      }
    }
  }
}
