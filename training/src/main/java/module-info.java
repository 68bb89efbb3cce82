/** Replicas, sharding and pipelines, independent of any training framework. */
@SuppressWarnings("module") // The modules named in the qualified exports are built later.
module io.gradwire.training {
  requires transitive io.gradwire.collectives;
  requires io.gradwire.server;
  requires io.gradwire.transport;
  requires org.slf4j;

  exports io.gradwire.training;
  exports io.gradwire.training.adapter;
}
