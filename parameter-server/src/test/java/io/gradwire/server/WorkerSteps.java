package io.gradwire.server;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.LocalGroup;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;

/** The gradients, pushes and pulls that the tests' workers share. */
final class WorkerSteps {
  static final TensorOptions SUM = options("async", "sum");

  /** Every kind of part, with lengths that no block or number of servers divides. */
  static final Layout MIXED =
      Layout.builder()
          .add("W", 37, 29)
          .add("frozen", Layout.Kind.FROZEN, 11)
          .add("b", Layout.Kind.DENSE, 29)
          .add("mean", Layout.Kind.STATISTIC, 13)
          .add("V", 1201)
          .build();

  private WorkerSteps() {}

  static TensorOptions options(String consistency, String rule) {
    return TensorOptions.defaults().consistency(consistency).rule(rule);
  }

  static float[] gradient(int step, int rank, Layout layout) {
    return LocalGroup.gaussian(1000L * step + rank, (int) layout.length());
  }

  static float[] filled(int length, float value) {
    float[] values = new float[length];
    Arrays.fill(values, value);
    return values;
  }

  static Receipt push(ServerTensor tensor, float... update) {
    return tensor.push(Tensor.wrap(update), 1);
  }

  static CompletableFuture<Receipt> pushAsync(ServerTensor tensor, float... update) {
    return tensor.pushAsync(Tensor.wrap(update), 1);
  }

  /** Fills the result with NaN first, to expose any element that the pull skips. */
  static float[] pull(ServerTensor tensor) {
    float[] values = filled((int) tensor.layout().length(), Float.NaN);
    tensor.pull(Tensor.wrap(values));
    return values;
  }

  static void pushAll(List<ServerTensor> workers, float... update) {
    workers.stream()
        .map(worker -> pushAsync(worker, update))
        .toList()
        .forEach(CompletableFuture::join);
  }

  static float[] toFloats(Tensor tensor) {
    float[] values = new float[(int) tensor.length()];
    tensor.read(0, values, 0, values.length);
    return values;
  }

  static double distance(float[] one, float[] other) {
    return IntStream.range(0, one.length)
        .mapToDouble(i -> Math.abs(one[i] - other[i]))
        .max()
        .orElse(0);
  }

  /** Allows for the rounding error of a few fp32 steps on values near 1. */
  static void assertClose(float[] actual, float[] expected) {
    assertThat(distance(actual, expected)).as("the largest error").isLessThan(2e-5);
  }

  static double weight(int step, int rank) {
    return 3 + (7 * rank + step) % 5;
  }

  /**
   * Makes all workers push and pull concurrently, and returns the values, which must be the same on
   * all.
   */
  static float[] round(List<ServerTensor> workers, int step) {
    List<float[]> results = new ArrayList<>();
    List<CompletableFuture<Receipt>> calls = new ArrayList<>();
    for (int rank = 0; rank < workers.size(); rank++) {
      float[] values = gradient(step, rank, workers.get(rank).layout());
      Tensor tensor = Tensor.wrap(values);
      results.add(values);
      calls.add(workers.get(rank).pushPullAsync(tensor, weight(step, rank), tensor));
    }
    for (int rank = 0; rank < workers.size(); rank++) {
      assertThat(calls.get(rank).join().contributors())
          .isEqualTo(IntStream.range(0, workers.size()).boxed().toList());
      assertThat(results.get(rank)).as("rank %d in step %d", rank, step).isEqualTo(results.get(0));
    }
    return results.get(0);
  }
}
