package io.gradwire.experiments.bench.accuracy;

import static java.util.Objects.requireNonNullElse;

import io.gradwire.Communicator;
import io.gradwire.experiments.train.run.OptimizerKind;
import io.gradwire.experiments.train.run.TrainingPlan;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.transport.internal.netty.ChannelProvider;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Runs the workers of a job as threads of this JVM. Each has a real communicator, and only the
 * sockets are replaced by channels in memory, which carry and count the same bytes.
 */
final class InProcessJob {
  private InProcessJob() {}

  /** A plan that stops after {@code steps} steps of a cosine schedule of {@code scheduleSteps}. */
  static TrainingPlan plan(
      String spec,
      OptimizerKind optimizer,
      int steps,
      int scheduleSteps,
      int batch,
      double rate,
      long seed) {
    return new TrainingPlan(
        ReplicaOptions.of(spec),
        null,
        optimizer,
        scheduleSteps,
        batch,
        rate,
        seed,
        0,
        steps,
        null,
        steps,
        0);
  }

  /** Returns one worker's result, or throws the first failure, which has caused any others. */
  static <T> T run(int workers, Function<Communicator, T> work) {
    ChannelProvider network = ChannelProvider.memory();
    AtomicReference<@Nullable RuntimeException> firstFailure = new AtomicReference<>();
    ExecutorService threads = Executors.newFixedThreadPool(workers);
    try {
      List<CompletableFuture<T>> results = new ArrayList<>();
      for (int rank = 0; rank < workers; rank++) {
        WorkerSettings settings = settings(rank, workers);
        Supplier<T> worker =
            () -> {
              try (Communicator world = GroupCommunicator.join(settings, network)) {
                try {
                  return work.apply(world);
                } catch (RuntimeException e) {
                  firstFailure.compareAndSet(null, e);
                  throw e;
                }
              }
            };
        results.add(CompletableFuture.supplyAsync(worker, threads));
      }
      CompletableFuture.allOf(results.toArray(CompletableFuture<?>[]::new)).join();
      return results.get(0).join();
    } catch (CompletionException e) {
      throw requireNonNullElse(firstFailure.get(), e);
    } finally {
      threads.shutdown();
    }
  }

  private static WorkerSettings settings(int rank, int workers) {
    return WorkerSettings.read(
        Map.of(
            "RANK", Integer.toString(rank),
            "WORLD_SIZE", Integer.toString(workers),
            "MASTER_ADDR", "127.0.0.1",
            "MASTER_PORT", "29500",
            // Many workers share few cores, so each may wait long for its turn.
            "GRADWIRE_PEER_TIMEOUT", "2m",
            "GRADWIRE_THREADS", "1"),
        Map.of());
  }
}
