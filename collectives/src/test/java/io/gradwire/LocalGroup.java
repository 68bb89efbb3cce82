package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.netty.NettyTransport;
import io.netty.buffer.UnpooledByteBufAllocator;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.IntFunction;
import java.util.stream.IntStream;

/**
 * Runs real members in one JVM, each on a thread, over the in-memory transport. It checks for
 * leaks.
 */
public final class LocalGroup {
  /** What one rank does. */
  public interface Work<T> {
    T run(Communicator world) throws Exception;
  }

  private LocalGroup() {}

  /** Runs the work on every rank, and returns the results by rank. */
  public static <T> List<T> run(int size, Work<T> work) {
    return run(size, Map.of(), work);
  }

  /** Runs the work with additional settings. */
  public static <T> List<T> run(int size, Map<String, String> variables, Work<T> work) {
    return run(Collections.nCopies(size, ""), variables, work);
  }

  /** Runs the work with one rank in each of the named sites. */
  public static <T> List<T> run(List<String> sites, Map<String, String> variables, Work<T> work) {
    return runEach(
        sites.stream()
            .map(
                site -> {
                  Map<String, String> own = new HashMap<>(Map.of("GRADWIRE_SITE", site));
                  own.putAll(variables);
                  return own;
                })
            .toList(),
        work);
  }

  /** Runs the work with one rank for each set of settings. */
  static <T> List<T> runEach(List<Map<String, String>> variables, Work<T> work) {
    int size = variables.size();
    ChannelProvider channelProvider = ChannelProvider.memory();
    UnpooledByteBufAllocator allocator = new UnpooledByteBufAllocator(true);
    List<T> results =
        onThreads(
            size,
            rank -> {
              WorkerSettings settings = settings(rank, size, variables.get(rank));
              try (Communicator world =
                  GroupCommunicator.join(
                      settings,
                      () -> new NettyTransport(settings.transport(), channelProvider, allocator))) {
                return work.run(world);
              } catch (Exception e) {
                throw new CompletionException(e);
              }
            });
    assertThat(allocator.metric().usedDirectMemory()).as("bytes leaked").isZero();
    return results;
  }

  static WorkerSettings settings(int rank, int size, Map<String, String> variables) {
    Map<String, String> environment = new HashMap<>();
    environment.putAll(
        Map.of(
            "RANK",
            "" + rank,
            "WORLD_SIZE",
            "" + size,
            "MASTER_ADDR",
            "127.0.0.1",
            "MASTER_PORT",
            "29500"));
    environment.put("GRADWIRE_CALL_TIMEOUT", "2m");
    environment.putAll(variables);
    return WorkerSettings.read(environment, Map.of());
  }

  /**
   * Runs the work on several threads. Reports the failures of all, since usually one is the cause
   * of the others.
   */
  public static <T> List<T> onThreads(int count, IntFunction<T> work) {
    ExecutorService threads = Executors.newCachedThreadPool();
    try {
      List<CompletableFuture<T>> futures =
          IntStream.range(0, count)
              .mapToObj(i -> CompletableFuture.supplyAsync(() -> work.apply(i), threads))
              .toList();
      AssertionError failures = new AssertionError("a rank failed");
      List<T> results = new ArrayList<>();
      for (CompletableFuture<T> future : futures) {
        try {
          results.add(future.get());
        } catch (ExecutionException e) {
          failures.addSuppressed(e.getCause());
        } catch (InterruptedException timedOut) {
          // Ranks that wait for a failed one may never end.
          futures.stream()
              .filter(CompletableFuture::isCompletedExceptionally)
              .forEach(failed -> failures.addSuppressed(failed.handle((none, e) -> e).join()));
          break;
        }
      }
      if (results.size() < count) {
        throw new AssertionError("ranks failed: " + List.of(failures.getSuppressed()), failures);
      }
      return results;
    } finally {
      threads.shutdownNow();
    }
  }

  public static float[] gaussian(long seed, int length) {
    SplittableRandom random = new SplittableRandom(seed);
    float[] values = new float[length];
    for (int i = 0; i < length; i++) {
      values[i] = (float) random.nextGaussian();
    }
    return values;
  }
}
