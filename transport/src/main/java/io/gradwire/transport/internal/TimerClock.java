package io.gradwire.transport.internal;

/**
 * The time source and timers of the emulator and the pacer, which tests replace. Timers run on the
 * transport's thread.
 */
public interface TimerClock {
  long nowNs();

  void schedule(long delayNs, Runnable action);
}
