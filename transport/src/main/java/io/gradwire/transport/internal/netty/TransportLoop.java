package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Crank;
import io.netty.channel.EventLoop;

/** The event loop of one transport. Only on Netty 4.2 can a waiting thread run it. */
interface TransportLoop extends Crank {
  EventLoop events();

  /** Counts bytes that start, or with a minus stop, waiting for room in a socket. */
  default void countUnwritten(int bytes) {}

  /** Sees to it that a task which this thread has just queued does not wait for a turn. */
  default void hasten() {}

  /** A loop that only its own thread runs. */
  record Dedicated(EventLoop events) implements TransportLoop {}
}
