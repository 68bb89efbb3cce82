package io.gradwire.training;

import io.gradwire.LocalGroup;
import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.training.adapter.ModelAdapter;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.stream.LongStream;

/** A model that learns the mean of its samples, and records which it has seen. */
public final class SampleRecordingModel implements ModelAdapter {
  private static final int WIDTH = 64;

  /** A batch, and the epoch in which it was taken. */
  public record Seen(long epoch, List<Long> ids) {}

  public final float[] weights = new float[WIDTH];
  public final List<Seen> seen = new ArrayList<>();
  private final float[] gradient = new float[WIDTH];
  private long epoch;

  /** The sample ids of one epoch, with repeats. */
  public static List<Long> idsOf(long epoch, Collection<SampleRecordingModel> models) {
    return models.stream()
        .flatMap(model -> model.seen.stream())
        .filter(batch -> batch.epoch == epoch)
        .flatMap(batch -> batch.ids.stream())
        .sorted()
        .toList();
  }

  public static List<Long> allOf(long size) {
    return LongStream.range(0, size).boxed().toList();
  }

  public void backward(long[] batch) {
    seen.add(new Seen(epoch, LongStream.of(batch).boxed().toList()));
    Arrays.fill(gradient, 0);
    for (long id : batch) {
      float[] sample = LocalGroup.gaussian(id, WIDTH);
      for (int i = 0; i < WIDTH; i++) {
        gradient[i] += (weights[i] - sample[i]) / batch.length;
      }
    }
  }

  @Override
  public Layout layout() {
    return Layout.flat(WIDTH);
  }

  @Override
  public Tensor weights() {
    return Tensor.wrap(weights);
  }

  @Override
  public Tensor gradient() {
    return Tensor.wrap(gradient);
  }

  @Override
  public void runOptimizer(Round round) {
    for (int i = 0; i < WIDTH; i++) {
      weights[i] -= 0.1f * gradient[i];
    }
  }

  @Override
  public void setCounts(long steps, long epochs) {
    epoch = epochs;
  }
}
