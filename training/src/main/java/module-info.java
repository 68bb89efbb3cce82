/** Replicas, sharding and pipelines, independent of any training framework. */
@SuppressWarnings("module") // The modules named in the qualified exports are built later.
module io.gradwire.training {
  requires transitive io.gradwire.collectives;
  requires io.gradwire.transport;
  requires org.slf4j;

  exports io.gradwire.training;
  exports io.gradwire.training.adapter;
  exports io.gradwire.training.internal.checkpoint to
      io.gradwire.server;
  exports io.gradwire.training.internal.agreement to
      io.gradwire.server;
  exports io.gradwire.training.internal.data to
      io.gradwire.server;
  exports io.gradwire.training.internal.modelstate to
      io.gradwire.server;
  exports io.gradwire.training.internal.replica to
      io.gradwire.server;
  exports io.gradwire.training.internal.synchronous to
      io.gradwire.server;

  uses io.gradwire.training.internal.replica.ServerStrategyProvider;
}
