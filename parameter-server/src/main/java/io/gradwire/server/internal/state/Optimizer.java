package io.gradwire.server.internal.state;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.server.internal.terms.Range;
import io.gradwire.server.internal.terms.Rule;
import java.util.List;

/**
 * Applies a tensor's update rule, turning the mean of some pushes into the delta of a range. With g
 * that mean, s its scale for staleness, r the learning rate and m the momentum, the delta is:
 *
 * <pre>
 * mean:      s·(g − x), where x is the tensor without the pull codec's rounding
 * sum:       g
 * sgd:       −r·s·g
 * momentum:  u = m·u + s·g;  −r·u, or with Nesterov's −r·(s·g + m·u)
 * adam:      Kingma and Ba's step at the rate r·s
 * </pre>
 *
 * Under the last three rules, parts that hold statistics change by −s·g.
 */
final class Optimizer {
  private static final int TILE = 4096;
  private static final String STATE = "optimizer/";
  private static final String STEPS = "optimizer/steps";

  private final Rule rule;
  private final Range range;
  private final Kernels kernels;
  private final List<Tensor> state;
  private long steps;

  Optimizer(Rule rule, Range range, Kernels kernels) {
    this.rule = rule;
    this.range = range;
    this.kernels = kernels;
    long length = range.gradients().length();
    state =
        switch (rule.kind()) {
          case MEAN -> List.of(SegmentedTensor.zeros(range.live().length()));
          case SUM, SGD -> List.of();
          case MOMENTUM -> List.of(SegmentedTensor.zeros(length));
          case ADAM -> List.of(SegmentedTensor.zeros(length), SegmentedTensor.zeros(length));
        };
  }

  /** Clears the optimizer's state, for a tensor that has just been assigned these values. */
  void reset(Tensor values) {
    steps = 0;
    state.forEach(kernels::clear);
    if (rule.kind() == Rule.Kind.MEAN) {
      kernels.copy(range.live().in(values), state.get(0));
      // Clamp, so that the codec accepts the delta whatever values a client assigned.
      kernels.saturate(state.get(0), rule.maxApplied());
    }
  }

  /** Overwrites {@code mean} with the delta. */
  void step(Tensor mean, float rate, float scale) {
    steps++;
    Tensor gradients = range.gradients().in(mean);
    switch (rule.kind()) {
      case MEAN -> approach(range.live().in(mean), scale);
      case SUM -> {}
      case SGD -> times(gradients, -rate * scale);
      case MOMENTUM -> momentum(gradients, rate, scale);
      case ADAM -> adam(gradients, rate * scale);
    }
    if (rule.isOptimizer()) {
      times(range.statistics().in(mean), -scale);
    }
  }

  private void times(Tensor x, float factor) {
    kernels.sum(List.of(x), Weights.times(factor), x);
  }

  private void approach(Tensor target, float scale) {
    Tensor exact = state.get(0);
    kernels.sum(List.of(target, exact), Weights.firstPlus(-1).scaledBy(scale), target);
    kernels.sum(List.of(exact, target), Weights.firstPlus(1), exact);
  }

  private void momentum(Tensor gradient, float rate, float scale) {
    float factor = (float) rule.momentum();
    float[] g = new float[(int) Math.min(TILE, gradient.length())];
    float[] u = new float[g.length];
    float fresh = rule.nesterov() ? scale : 0;
    float kept = rule.nesterov() ? factor : 1;
    for (long at = 0; at < gradient.length(); at += TILE) {
      int count = (int) Math.min(TILE, gradient.length() - at);
      gradient.read(at, g, 0, count);
      state.get(0).read(at, u, 0, count);
      for (int i = 0; i < count; i++) {
        u[i] = factor * u[i] + scale * g[i];
        g[i] = -rate * (fresh * g[i] + kept * u[i]);
      }
      state.get(0).write(at, u, 0, count);
      gradient.write(at, g, 0, count);
    }
  }

  /** Uses StrictMath, because replaying the log on another machine must give the same bits. */
  private void adam(Tensor gradient, float rate) {
    float first = (float) rule.momentum();
    float second = (float) rule.decay();
    float epsilon = (float) rule.epsilon();
    float size = (float) (-rate / (1 - StrictMath.pow(first, (double) steps)));
    float unbias = (float) (1 / Math.sqrt(1 - StrictMath.pow(second, (double) steps)));
    float[] g = new float[(int) Math.min(TILE, gradient.length())];
    float[] m = new float[g.length];
    float[] v = new float[g.length];
    for (long at = 0; at < gradient.length(); at += TILE) {
      int count = (int) Math.min(TILE, gradient.length() - at);
      gradient.read(at, g, 0, count);
      state.get(0).read(at, m, 0, count);
      state.get(1).read(at, v, 0, count);
      for (int i = 0; i < count; i++) {
        m[i] = first * m[i] + (1 - first) * g[i];
        v[i] = second * v[i] + (1 - second) * g[i] * g[i];
        g[i] = size * (m[i] / ((float) Math.sqrt(v[i]) * unbias + epsilon));
      }
      state.get(0).write(at, m, 0, count);
      state.get(1).write(at, v, 0, count);
      gradient.write(at, g, 0, count);
    }
  }

  void save(Contents out) {
    out.put(STEPS, steps);
    for (int i = 0; i < state.size(); i++) {
      out.put(STATE + i, state.get(i));
    }
  }

  void load(Checkpoint in) {
    steps = in.number(STEPS);
    for (int i = 0; i < state.size(); i++) {
      in.read(STATE + i, state.get(i));
    }
  }
}
