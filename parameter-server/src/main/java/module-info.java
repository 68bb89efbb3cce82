/** A sharded parameter server, its client, and training through it. */
@SuppressWarnings("module") // The modules named in the qualified exports are built after this one.
module io.gradwire.server {
  requires transitive io.gradwire.collectives;
  requires io.gradwire.training;
  requires io.gradwire.transport;
  requires org.slf4j;

  exports io.gradwire.server;
  exports io.gradwire.server.internal.runtime to
      io.gradwire.testkit;
  exports io.gradwire.server.internal.handler to
      io.gradwire.testkit;

  provides io.gradwire.training.internal.replica.ServerStrategyProvider with
      io.gradwire.server.internal.training.ServerStrategyFactory;
}
