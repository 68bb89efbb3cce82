package com.example;

import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.training.adapter.Hyperparameter;
import io.gradwire.training.adapter.ModelAdapter;
import io.gradwire.training.adapter.SgdMomentum;
import java.util.Map;

/**
 * All the code that makes a {@link LogisticModel} a replica. Plain SGD at a fixed rate would need
 * only the first four methods.
 */
final class LogisticAdapter implements ModelAdapter {
  private final LogisticModel model;
  private final double ownMomentum;

  LogisticAdapter(LogisticModel model) {
    this.model = model;
    ownMomentum = model.momentum;
  }

  @Override
  public Layout layout() {
    return Layout.builder().add("weights", model.weights.length).build();
  }

  @Override
  public Tensor weights() {
    return Tensor.wrap(model.weights);
  }

  @Override
  public Tensor gradient() {
    return Tensor.wrap(model.gradient);
  }

  @Override
  public void runOptimizer(Round round) {
    model.step();
  }

  // Joiners and checkpoints need everything that a step depends on: state, settings and counts.

  @Override
  public Tensor optimizerState() {
    return Tensor.wrap(model.velocity);
  }

  @Override
  public Map<String, Hyperparameter> hyperparameters() {
    return Map.of("the rate", Hyperparameter.ofDouble(() -> model.rate, r -> model.rate = r));
  }

  @Override
  public long stepCount() {
    return model.steps;
  }

  @Override
  public void setCounts(long steps, long epochs) {
    model.steps = steps;
  }

  // The spec dgc applies the momentum itself, until the replica closes.

  @Override
  public SgdMomentum handOverMomentum(Compression compression) {
    model.momentum = 0;
    return SgdMomentum.of(ownMomentum, false);
  }

  @Override
  public void release() {
    model.momentum = ownMomentum;
  }
}
