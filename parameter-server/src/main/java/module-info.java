/** A sharded parameter server and its client. */
@SuppressWarnings("module") // The modules named in the qualified exports are built after this one.
module io.gradwire.server {
  requires transitive io.gradwire.collectives;
  requires io.gradwire.transport;
  requires org.slf4j;

  exports io.gradwire.server;
  exports io.gradwire.server.internal.client to
      io.gradwire.training;
  exports io.gradwire.server.internal.run to
      io.gradwire.testkit,
      io.gradwire.training;
  exports io.gradwire.server.internal.serve to
      io.gradwire.testkit;
  exports io.gradwire.server.internal.terms to
      io.gradwire.training;
  exports io.gradwire.server.internal.wire to
      io.gradwire.training;
}
