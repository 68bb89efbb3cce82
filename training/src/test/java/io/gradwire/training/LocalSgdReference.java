package io.gradwire.training;

import io.gradwire.LocalGroup;
import io.gradwire.compress.Compression;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.training.internal.local.LocalSgdSettings;
import java.util.Comparator;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * A reference implementation of the equations of local updates: all workers in one loop, in doubles
 * where that does not change which elements are selected.
 */
final class LocalSgdReference {
  static final int LENGTH = 3000;

  private final LocalSgdSpec spec;
  private final float[] w = initialWeights();
  private final float[] momentum = new float[LENGTH];
  private final float[][] x;
  private final float[][] last;
  private final float[][] e;
  private final float[][] previous;
  private float[] pendingMean = null;

  LocalSgdReference(String text, int size) {
    spec = LocalSgdSettings.deriveForSgd(Compression.parse(text), LENGTH, size).spec();
    previous = new float[size][LENGTH];
    x = Stream.generate(w::clone).limit(size).toArray(float[][]::new);
    last = Stream.generate(w::clone).limit(size).toArray(float[][]::new);
    e = new float[size][LENGTH];
  }

  private void applyPendingMean() {
    for (int i = 0; pendingMean != null && i < LENGTH; i++) {
      momentum[i] = (float) (spec.momentum() * momentum[i] + pendingMean[i]);
      w[i] -= (float) (spec.number("rate") * (pendingMean[i] + spec.momentum() * momentum[i]));
    }
    pendingMean = null;
  }

  private void exchange(float lead) {
    applyPendingMean();
    pendingMean = new float[LENGTH];
    float[][] sent = new float[x.length][LENGTH];
    for (int rank = 0; rank < x.length; rank++) {
      float[] own = e[rank];
      for (int i = 0; i < LENGTH; i++) {
        float d = last[rank][i] - x[rank][i];
        own[i] = (float) spec.number("decay") * own[i] + (d + lead * (d - previous[rank][i]));
        previous[rank][i] = d;
      }
      for (int i :
          IntStream.range(0, LENGTH)
              .boxed()
              .sorted(Comparator.comparing(at -> -Math.abs(own[at])))
              .limit(Math.round(spec.density() * LENGTH))
              .toList()) {
        sent[rank][i] = own[i];
        pendingMean[i] += own[i] / x.length;
        own[i] = 0;
      }
    }
    if (!spec.overlap()) {
      applyPendingMean();
    }
    for (int rank = 0; rank < x.length; rank++) {
      for (int i = 0; i < LENGTH; i++) {
        x[rank][i] =
            w[i] - (float) spec.keep() * (e[rank][i] + (spec.overlap() ? sent[rank][i] : 0));
      }
      last[rank] = x[rank].clone();
    }
  }

  /** Makes steps, and returns each worker's weights. */
  float[][] weightsAfter(int steps) {
    for (int step = 0; step < steps; step++) {
      for (int rank = 0; rank < x.length; rank++) {
        descend(x[rank], rank, step);
      }
      if ((step + 1) % spec.every() == 0) {
        double lead = spec.number("lead");
        exchange((float) (lead * (1 - Math.pow(lead / (1 + lead), step))));
      }
    }
    return x;
  }

  /** The weights after a finish between two exchanges, if the flush takes the workers' mean. */
  float[] finalWeights() {
    if (spec.density() == 1) {
      exchange(0);
      applyPendingMean();
      return w;
    }
    applyPendingMean();
    float[] mean = new float[LENGTH];
    for (int rank = 0; rank < x.length; rank++) {
      for (int i = 0; i < LENGTH; i++) {
        mean[i] +=
            (w[i] - (float) spec.keep() * e[rank][i] - (last[rank][i] - x[rank][i])) / x.length;
      }
    }
    return mean;
  }

  /**
   * A noisy step towards a target of the rank's own, so that it depends on where the weights are.
   */
  static void descend(float[] x, int rank, long step) {
    float[] noise = LocalGroup.gaussian(1000L * rank + step, x.length);
    for (int i = 0; i < x.length; i++) {
      x[i] -= 0.1f * (x[i] - 4 * (2 * rank - 1) + noise[i]);
    }
  }

  static float[] initialWeights() {
    return LocalGroup.gaussian(-1, LENGTH);
  }
}
