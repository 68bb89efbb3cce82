package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.BusyPoller;
import io.netty.channel.EventLoop;

/** The event loop of one transport. A waiting caller can run it only on Netty 4.2. */
interface TransportEventLoop extends BusyPoller {
  EventLoop eventLoop();

  /** Adjusts the count of bytes that wait for room in a socket; negative when they stop waiting. */
  default void countUnwritten(int bytes) {}

  /** Ensures that a task which this thread has just queued does not wait for the next poll. */
  default void runQueuedTasksSoon() {}

  /** A loop that only the I/O thread runs. */
  record Dedicated(EventLoop eventLoop) implements TransportEventLoop {}
}
