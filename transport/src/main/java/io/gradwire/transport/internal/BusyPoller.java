package io.gradwire.transport.internal;

import java.util.function.BooleanSupplier;

/**
 * Lets a thread that waits for messages run the transport's I/O itself. Between processes on one
 * machine, waking a thread costs more than sending a message, and data is summed fastest on the
 * core that read it. Listeners then run on the polling thread, still one at a time.
 */
public interface BusyPoller {
  /** Never polls, and leaves all work to the I/O thread. */
  BusyPoller NONE = new BusyPoller() {};

  /** Begins a call, during which this thread may use {@link #pollUntil}. */
  default void beginCall() {}

  /**
   * Runs I/O until the condition holds, for at most a few milliseconds. If the condition is still
   * false on return, the I/O thread has resumed, so the caller may sleep.
   */
  default void pollUntil(BooleanSupplier hasArrived) {}

  /**
   * Ends a call. The I/O thread resumes within a few milliseconds, or immediately if work is
   * pending.
   */
  default void endCall() {}

  /** Resumes the I/O thread immediately. Use it before waiting for something outside a call. */
  default void resumeIoThread() {}
}
