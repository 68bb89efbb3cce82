/** Gradient compression: tensors, codecs, kernels and the checkpoint format. */
@SuppressWarnings({
  "module",
  "requires-automatic"
}) // The modules named in the exports are built later.
module io.gradwire.compress {
  requires transitive org.jspecify;
  requires org.lz4.java;
  requires org.slf4j;

  exports io.gradwire.compress;
  exports io.gradwire.compress.internal.checkpoint to
      io.gradwire.collectives,
      io.gradwire.server,
      io.gradwire.testkit,
      io.gradwire.training;
  exports io.gradwire.compress.internal.codec to
      io.gradwire.collectives,
      io.gradwire.server,
      io.gradwire.testkit,
      io.gradwire.training;
  exports io.gradwire.compress.internal.codec.composite to
      io.gradwire.collectives,
      io.gradwire.server,
      io.gradwire.training;
  exports io.gradwire.compress.internal.codec.sparse to
      io.gradwire.collectives,
      io.gradwire.server,
      io.gradwire.training;
  exports io.gradwire.compress.internal.codec.state to
      io.gradwire.collectives,
      io.gradwire.server;
  exports io.gradwire.compress.internal.frame to
      io.gradwire.collectives,
      io.gradwire.cuda,
      io.gradwire.server,
      io.gradwire.testkit,
      io.gradwire.training;
  exports io.gradwire.compress.internal.kernel to
      io.gradwire.collectives,
      io.gradwire.cuda,
      io.gradwire.server,
      io.gradwire.testkit,
      io.gradwire.training;
  exports io.gradwire.compress.internal.spec to
      io.gradwire.collectives,
      io.gradwire.server,
      io.gradwire.training;
  exports io.gradwire.compress.internal.tensor to
      io.gradwire.collectives,
      io.gradwire.cuda,
      io.gradwire.server,
      io.gradwire.training;

  uses io.gradwire.compress.CodecProvider;
  uses io.gradwire.compress.internal.kernel.Accelerator;
}
