/** Sends messages between peers. Only gradwire's own modules may use it. */
@SuppressWarnings("module") // The modules named in the exports are built later.
module io.gradwire.transport {
  requires transitive io.netty.buffer;
  requires transitive io.netty.common;
  requires io.netty.handler;
  requires io.netty.transport;
  requires io.netty.transport.classes.epoll;
  requires io.netty.transport.unix.common;
  requires org.apache.commons.io;
  requires org.jspecify;
  requires org.slf4j;

  exports io.gradwire.transport.internal to
      io.gradwire.collectives,
      io.gradwire.server,
      io.gradwire.spark,
      io.gradwire.training;
  exports io.gradwire.transport.internal.netty to
      io.gradwire.collectives,
      io.gradwire.server,
      io.gradwire.testkit;
  exports io.gradwire.transport.internal.runner to
      io.gradwire.collectives,
      io.gradwire.server;
  exports io.gradwire.transport.internal.trust to
      io.gradwire.collectives,
      io.gradwire.server,
      io.gradwire.spark;
}
