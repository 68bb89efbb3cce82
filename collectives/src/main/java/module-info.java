/** Membership, collectives and gradient reducers. */
// The modules that the qualified exports name are built later, and MicroRaft declares no module.
@SuppressWarnings({"module", "requires-automatic"})
module io.gradwire.collectives {
  requires transitive io.gradwire.compress;
  requires io.gradwire.transport;
  requires microraft;
  requires org.slf4j;

  exports io.gradwire;
  exports io.gradwire.internal.call to
      io.gradwire.server,
      io.gradwire.training;
  exports io.gradwire.internal.exchange to
      io.gradwire.server,
      io.gradwire.training;
  exports io.gradwire.internal.group to
      io.gradwire.metrics,
      io.gradwire.server,
      io.gradwire.spark,
      io.gradwire.testkit,
      io.gradwire.training;
  exports io.gradwire.internal.membership to
      io.gradwire.spark;
  exports io.gradwire.internal.settings to
      io.gradwire.metrics,
      io.gradwire.server,
      io.gradwire.spark,
      io.gradwire.testkit,
      io.gradwire.training;
  exports io.gradwire.internal.snapshot to
      io.gradwire.server,
      io.gradwire.training;
  exports io.gradwire.internal.telemetry to
      io.gradwire.metrics,
      io.gradwire.server,
      io.gradwire.training;
  exports io.gradwire.internal.wire to
      io.gradwire.server,
      io.gradwire.training;

  uses io.gradwire.internal.telemetry.MetricsExporter;
}
