package io.gradwire.experiments.bench;

import io.gradwire.Communicator;
import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.experiments.report.MeasurementGatherer;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.training.ShardedParameters;
import io.gradwire.training.ShardedParameters.Pass;
import io.gradwire.training.ShardingOptions;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * The cost of a step with sharded parameters, for {@code bench sharding}. A step gathers each layer
 * for the forward pass, and then in reverse order gathers it again and reduces its gradient. Times
 * are medians over steps of the mean over ranks.
 *
 * @param wireBytes the mean bytes that a worker sends in a step
 * @param siteBytes the part of {@code wireBytes} that goes to other sites
 */
record ShardingBenchmarkResult(
    double forwardMs, double backwardMs, double stepMs, long wireBytes, long siteBytes) {

  /**
   * Times steps on Gaussian weights and gradients. Gathers are prefetched one layer ahead, and
   * reductions run asynchronously.
   */
  static ShardingBenchmarkResult measure(
      Communicator communicator,
      ShardingOptions options,
      int layers,
      int layerLength,
      int warmUps,
      int steps) {
    GroupCommunicator world = GroupCommunicator.of(communicator);
    Layout.Builder parts = Layout.builder();
    List<String> names = IntStream.range(0, layers).mapToObj(layer -> "layer" + layer).toList();
    names.forEach(name -> parts.add(name, layerLength));
    Tensor initial =
        Tensor.concat(
            Collections.nCopies(
                layers, Tensor.wrap(AllReduceBenchmarkResult.gaussian(-1, layerLength))));
    Tensor gradient = Tensor.wrap(AllReduceBenchmarkResult.gaussian(world.rank(), layerLength));
    float[][] millis = new float[3][steps];
    double sent = 0;
    double crossSiteBytes = 0;
    try (ShardedParameters model =
        ShardedParameters.open(world, "bench", parts.build(), initial, options)) {
      for (int step = -warmUps; step < steps; step++) {
        // A round can return before its last bytes are written; the barrier waits for them.
        world.barrier();
        if (step == 0) {
          sent = (double) -world.bytesSent();
          crossSiteBytes = (double) -world.siteBytesSent();
        }
        long startNs = System.nanoTime();
        runPass(model, names, Pass.FORWARD, name -> {});
        long forwardEndNs = System.nanoTime();
        List<String> reversed = new ArrayList<>(names);
        Collections.reverse(reversed);
        List<CompletableFuture<Round>> reductions = new ArrayList<>();
        runPass(
            model,
            reversed,
            Pass.BACKWARD,
            name -> reductions.add(model.reduceAsync(name, gradient, 1)));
        reductions.forEach(ShardingBenchmarkResult::await);
        model.update(shard -> {});
        long endNs = System.nanoTime();
        if (step >= 0) {
          millis[0][step] = (forwardEndNs - startNs) / 1e6f;
          millis[1][step] = (endNs - forwardEndNs) / 1e6f;
          millis[2][step] = (endNs - startNs) / 1e6f;
        }
      }
      world.barrier();
      sent += (double) world.bytesSent();
      crossSiteBytes += (double) world.siteBytesSent();
    }
    double[] medians =
        Stream.of(millis)
            .mapToDouble(times -> AllReduceBenchmarkResult.medianOfMeans(world, times))
            .toArray();
    double[] bytes =
        MeasurementGatherer.ofCollectives(world)
            .sum(sent / steps / world.size(), crossSiteBytes / steps / world.size());
    return new ShardingBenchmarkResult(
        medians[0], medians[1], medians[2], Math.round(bytes[0]), Math.round(bytes[1]));
  }

  private static void runPass(
      ShardedParameters model, List<String> names, Pass pass, Consumer<String> afterLayer) {
    CompletableFuture<Tensor> next = model.gatherAsync(names.get(0), pass);
    for (int i = 0; i < names.size(); i++) {
      CompletableFuture<Tensor> current = next;
      if (i + 1 < names.size()) {
        next = model.gatherAsync(names.get(i + 1), pass);
      }
      await(current);
      model.release(names.get(i));
      afterLayer.accept(names.get(i));
    }
  }

  /** Waits for a call, and throws its own failure. */
  static void await(CompletableFuture<?> call) {
    try {
      call.join();
    } catch (CompletionException e) {
      throw e.getCause() instanceof RuntimeException cause ? cause : e;
    }
  }
}
