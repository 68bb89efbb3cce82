package io.gradwire.server.internal.state;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.server.internal.config.ServerShardRange;
import io.gradwire.server.internal.config.UpdateRuleSpec;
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
final class ServerOptimizer {
  private static final int TILE = 4096;
  private static final String STATE = "optimizer/";
  private static final String STEPS = "optimizer/steps";

  private final UpdateRuleSpec rule;
  private final ServerShardRange range;
  private final Kernels kernels;
  private final List<Tensor> state;
  private long steps;

  ServerOptimizer(UpdateRuleSpec rule, ServerShardRange range, Kernels kernels) {
    this.rule = rule;
    this.range = range;
    this.kernels = kernels;
    long length = range.gradients().length();
    state =
        switch (rule.kind()) {
          case MEAN -> List.of(SegmentedTensor.zeros(range.nonFrozen().length()));
          case SUM, SGD -> List.of();
          case MOMENTUM -> List.of(SegmentedTensor.zeros(length));
          case ADAM -> List.of(SegmentedTensor.zeros(length), SegmentedTensor.zeros(length));
        };
  }

  /** Clears the optimizer's state, for a tensor that has just been assigned these values. */
  void reset(Tensor values) {
    steps = 0;
    state.forEach(kernels::clear);
    if (rule.kind() == UpdateRuleSpec.Kind.MEAN) {
      kernels.copy(range.nonFrozen().view(values), state.get(0));
      // Clamp, so that the codec accepts the delta whatever values a client assigned.
      kernels.saturate(state.get(0), rule.maxApplied());
    }
  }

  /** Overwrites {@code mean} with the delta. */
  void step(Tensor mean, float rate, float scale) {
    steps++;
    Tensor gradients = range.gradients().view(mean);
    switch (rule.kind()) {
      case MEAN -> moveTowards(range.nonFrozen().view(mean), scale);
      case SUM -> {}
      case SGD -> multiply(gradients, -rate * scale);
      case MOMENTUM -> applyMomentum(gradients, rate, scale);
      case ADAM -> applyAdam(gradients, rate * scale);
    }
    if (rule.isOptimizer()) {
      multiply(range.statistics().view(mean), -scale);
    }
  }

  private void multiply(Tensor x, float factor) {
    kernels.sum(List.of(x), SumCoefficients.times(factor), x);
  }

  private void moveTowards(Tensor target, float scale) {
    Tensor exact = state.get(0);
    kernels.sum(List.of(target, exact), SumCoefficients.firstPlus(-1).scaledBy(scale), target);
    kernels.sum(List.of(exact, target), SumCoefficients.firstPlus(1), exact);
  }

  private void applyMomentum(Tensor gradient, float rate, float scale) {
    float factor = (float) rule.momentum();
    float[] g = new float[(int) Math.min(TILE, gradient.length())];
    float[] u = new float[g.length];
    float gradientFactor = rule.nesterov() ? scale : 0;
    float velocityFactor = rule.nesterov() ? factor : 1;
    for (long at = 0; at < gradient.length(); at += TILE) {
      int count = (int) Math.min(TILE, gradient.length() - at);
      gradient.read(at, g, 0, count);
      state.get(0).read(at, u, 0, count);
      for (int i = 0; i < count; i++) {
        u[i] = factor * u[i] + scale * g[i];
        g[i] = -rate * (gradientFactor * g[i] + velocityFactor * u[i]);
      }
      state.get(0).write(at, u, 0, count);
      gradient.write(at, g, 0, count);
    }
  }

  /** Uses StrictMath, because replaying the log on another machine must give the same bits. */
  private void applyAdam(Tensor gradient, float rate) {
    float beta1 = (float) rule.momentum();
    float beta2 = (float) rule.beta2();
    float epsilon = (float) rule.epsilon();
    float stepSize = (float) (-rate / (1 - StrictMath.pow(beta1, (double) steps)));
    float biasCorrection = (float) (1 / Math.sqrt(1 - StrictMath.pow(beta2, (double) steps)));
    float[] g = new float[(int) Math.min(TILE, gradient.length())];
    float[] m = new float[g.length];
    float[] v = new float[g.length];
    for (long at = 0; at < gradient.length(); at += TILE) {
      int count = (int) Math.min(TILE, gradient.length() - at);
      gradient.read(at, g, 0, count);
      state.get(0).read(at, m, 0, count);
      state.get(1).read(at, v, 0, count);
      for (int i = 0; i < count; i++) {
        m[i] = beta1 * m[i] + (1 - beta1) * g[i];
        v[i] = beta2 * v[i] + (1 - beta2) * g[i] * g[i];
        g[i] = stepSize * (m[i] / ((float) Math.sqrt(v[i]) * biasCorrection + epsilon));
      }
      state.get(0).write(at, m, 0, count);
      state.get(1).write(at, v, 0, count);
      gradient.write(at, g, 0, count);
    }
  }

  void save(CheckpointWriter out) {
    out.put(STEPS, steps);
    for (int i = 0; i < state.size(); i++) {
      out.put(STATE + i, state.get(i));
    }
  }

  void load(CheckpointEntryReader in) {
    steps = in.number(STEPS);
    for (int i = 0; i < state.size(); i++) {
      in.read(STATE + i, state.get(i));
    }
  }
}
