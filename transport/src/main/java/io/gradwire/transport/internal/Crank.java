package io.gradwire.transport.internal;

import java.util.function.BooleanSupplier;

/**
 * Lets a thread that waits for messages do the transport's work itself. Between processes of one
 * machine, waking a thread costs more than a message does, and bytes are best summed on the core
 * that read them. Listeners then run on that thread, still one at a time.
 */
public interface Crank {
  /** Leaves all work to the transport's own thread. */
  Crank NONE = new Crank() {};

  /** Begins a call, in which this thread may {@link #turnUntil}. */
  default void grip() {}

  /**
   * Moves bytes until something has arrived, or for a few milliseconds. If it returns without, the
   * transport's own thread is back at work, so the caller may sleep.
   */
  default void turnUntil(BooleanSupplier arrived) {}

  /** Ends a call. The own thread is back at work within a few milliseconds, or now if need be. */
  default void letGo() {}

  /** Has the own thread go back to work now, since something is awaited outside a call. */
  default void recall() {}
}
