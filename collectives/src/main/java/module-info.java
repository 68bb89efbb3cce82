/** Membership, collectives and gradient reducers. */
@SuppressWarnings("module") // The modules above are built later.
module io.gradwire.collectives {
  requires transitive io.gradwire.compress;
  requires io.gradwire.transport;
  requires org.slf4j;

  exports io.gradwire;
  exports io.gradwire.internal.call to
      io.gradwire.server,
      io.gradwire.testkit,
      io.gradwire.training;
  exports io.gradwire.internal.exchange to
      io.gradwire.server,
      io.gradwire.testkit,
      io.gradwire.training;
  exports io.gradwire.internal.group to
      io.gradwire.server,
      io.gradwire.training;
  exports io.gradwire.internal.membership to
      io.gradwire.testkit;
  exports io.gradwire.internal.protocol to
      io.gradwire.testkit;
  exports io.gradwire.internal.settings to
      io.gradwire.server,
      io.gradwire.testkit,
      io.gradwire.training;
  exports io.gradwire.internal.wire to
      io.gradwire.server,
      io.gradwire.testkit,
      io.gradwire.training;
}
