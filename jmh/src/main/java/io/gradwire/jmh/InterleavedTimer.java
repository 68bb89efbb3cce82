package io.gradwire.jmh;

import static java.util.Objects.requireNonNull;

import com.sun.management.ThreadMXBean;
import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.IntToDoubleFunction;
import java.util.stream.IntStream;

/**
 * Times several tasks by running them in alternation. On a shared machine, memory speed drifts too
 * much between JMH's separate runs, so a ratio here is the median of the ratios within each
 * iteration.
 */
final class InterleavedTimer {
  private static final ThreadMXBean THREADS = (ThreadMXBean) ManagementFactory.getThreadMXBean();

  @SuppressWarnings("ArrayRecordComponent") // Never compared.
  private record Samples(double[] medianMs, double[] bytes) {}

  private final int iterations;
  private final List<Runnable> tasks = new ArrayList<>();
  private final Map<String, Samples> samples = new HashMap<>();
  private int iteration;

  InterleavedTimer(int iterations) {
    this.iterations = iterations;
  }

  InterleavedTimer time(String name, Runnable task) {
    Samples taskSamples = new Samples(new double[iterations], new double[iterations]);
    samples.put(name, taskSamples);
    return untimed(
        () -> {
          long before = allocatedBytes();
          long startNs = System.nanoTime();
          task.run();
          taskSamples.medianMs[Math.max(0, iteration)] = (System.nanoTime() - startNs) / 1e6;
          taskSamples.bytes[Math.max(0, iteration)] = (double) (allocatedBytes() - before);
        });
  }

  /** Returns the total bytes that this thread has allocated. */
  static long allocatedBytes() {
    return THREADS.getCurrentThreadAllocatedBytes();
  }

  InterleavedTimer untimed(Runnable task) {
    tasks.add(task);
    return this;
  }

  InterleavedTimer run(int warmUps) {
    for (iteration = -warmUps; iteration < iterations; iteration++) {
      tasks.forEach(Runnable::run);
    }
    return this;
  }

  double medianMs(String task) {
    return median(i -> samplesOf(task).medianMs[i]);
  }

  double ratio(String task, String baseline) {
    return median(i -> samplesOf(task).medianMs[i] / samplesOf(baseline).medianMs[i]);
  }

  double garbageBytes(String task) {
    return median(i -> samplesOf(task).bytes[i]);
  }

  private Samples samplesOf(String task) {
    return requireNonNull(samples.get(task), task);
  }

  private double median(IntToDoubleFunction value) {
    return IntStream.range(0, iterations).mapToDouble(value).sorted().toArray()[iterations / 2];
  }
}
