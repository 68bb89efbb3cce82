package io.gradwire.transport.internal.wan;

/** Time, and timers that run on the one thread that uses the emulator. */
public interface Clock {
  long nowNs();

  void schedule(long delayNs, Runnable action);
}
