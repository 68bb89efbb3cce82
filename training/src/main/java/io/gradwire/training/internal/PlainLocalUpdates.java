package io.gradwire.training.internal;

import io.gradwire.Communicator;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.LocalSpec;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.group.Member;
import io.gradwire.training.LocalUpdates;
import io.gradwire.training.ReplicaOptions;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;

/** Implements {@link LocalUpdates} by running {@link LocalExchanges} on a plain tensor. */
public final class PlainLocalUpdates implements LocalUpdates {

  private final String name;
  private final ClosedRuns runs;
  private final Kernels kernels;
  private final ModelState model;
  private final LocalExchanges exchanges;
  private boolean closed;

  public PlainLocalUpdates(
      Communicator communicator,
      String name,
      Layout layout,
      Tensor weights,
      Compression compression) {
    LocalSpec spec =
        LocalSpec.of(compression)
            .orElseThrow(
                () ->
                    new IllegalArgumentException(
                        compression.name()
                            + " is not a spec for local updates; use local or diloco, or give it to a"
                            + " reducer"));
    PartView.requireFit(layout, weights);
    SegmentedTensor.requireWritable(weights);
    Member world = Member.of(communicator);
    this.name = name;
    runs = ClosedRuns.of(world);
    kernels = world.settings().kernels().open();
    try {
      Learner learner = new BareWeights(layout, weights);
      model = new ModelState(learner, ReplicaOptions.of(compression), kernels, () -> {});
      model.setLineage(runs.open(id()));
      exchanges = new LocalExchanges(world, name, spec, learner, model, new Accumulator(kernels));
    } catch (RuntimeException | Error e) {
      kernels.close();
      throw e;
    }
  }

  private ClosedRuns.ModelId id() {
    return new ClosedRuns.ModelId(
        List.of(name, model.layout()), model.id().holder(), model.checksum());
  }

  private void requireOpen() {
    if (closed) {
      throw new IllegalStateException("the local updates are closed");
    }
  }

  @Override
  public void step(double examples) {
    requireOpen();
    if (!(examples >= 1 / Offer.MAX_WEIGHT && examples <= Offer.MAX_WEIGHT)) {
      throw new IllegalArgumentException(
          "a step has " + examples + " examples; pass a number from 1e-30 to 1e30");
    }
    exchanges.pickUp();
    model.skipStep();
    boolean due = exchanges.isDue();
    if (!due) {
      // An exchange checks the weights itself. One step from NaN would corrupt the caller's
      // optimizer.
      exchanges.own().recover();
    }
    exchanges.stepped(examples, due);
  }

  @Override
  public void finish() {
    requireOpen();
    exchanges.meet(false);
  }

  @Override
  public long steps() {
    if (!closed) {
      exchanges.pickUp();
    }
    return model.step();
  }

  @Override
  public Optional<Round> lastRound() {
    return exchanges.lastRound();
  }

  @Override
  public void save(Path folder) {
    requireOpen();
    exchanges.save(folder, this::finish);
  }

  @Override
  public boolean resume(Path folder) {
    requireOpen();
    return exchanges.load(folder, true);
  }

  @Override
  public void close() {
    if (!closed) {
      closed = true;
      try (kernels;
          exchanges) {
        exchanges.drain();
        runs.close(id(), model.lineage(), model.step());
      }
    }
  }

  /** A model adapter for plain weights, whose optimizer the caller runs. */
  private static final class BareWeights implements Learner {

    private final Layout layout;
    private final Tensor weights;
    private Counts counts = new Counts(0, 0);

    BareWeights(Layout layout, Tensor weights) {
      this.layout = layout;
      this.weights = weights;
    }

    @Override
    public Layout layout() {
      return layout;
    }

    @Override
    public Tensor weights() {
      return weights;
    }

    @Override
    public Object holder() {
      return SegmentedTensor.cast(weights).storage();
    }

    /** Only its length is ever used. */
    @Override
    public Tensor gradient() {
      return weights;
    }

    @Override
    public Tensor optimizerState() {
      return Tensor.concat(List.of());
    }

    @Override
    public List<String> describeOptimizer() {
      return List.of();
    }

    @Override
    public Counts counts() {
      return counts;
    }

    @Override
    public void setCounts(Counts next) {
      counts = next;
    }

    @Override
    public void refresh() {}

    @Override
    public void prepare() {}

    @Override
    public void computeUpdate(Round round) {}

    @Override
    public void skipBatches(int count) {}

    @Override
    public void applyUpdate() {}

    @Override
    public void release() {}
  }
}
