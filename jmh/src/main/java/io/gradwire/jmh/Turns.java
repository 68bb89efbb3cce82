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

/** Times several tasks by running them in alternation. On a shared machine, memory speed drifts too much between JMH's separate runs, so a ratio here is the median of the ratios within each iteration. */
final class Turns {
  private static final ThreadMXBean THREADS = (ThreadMXBean) ManagementFactory.getThreadMXBean();

  @SuppressWarnings("ArrayRecordComponent") // Never compared.
  private record Samples(double[] ms, double[] bytes) {}

  private final int turns;
  private final List<Runnable> order = new ArrayList<>();
  private final Map<String, Samples> samples = new HashMap<>();
  private int turn;

  Turns(int turns) {
    this.turns = turns;
  }

  Turns time(String name, Runnable work) {
    Samples mine = new Samples(new double[turns], new double[turns]);
    samples.put(name, mine);
    return untimed(
        () -> {
          long before = allocatedBytes();
          long startNs = System.nanoTime();
          work.run();
          mine.ms[Math.max(0, turn)] = (System.nanoTime() - startNs) / 1e6;
          mine.bytes[Math.max(0, turn)] = (double) (allocatedBytes() - before);
        });
  }

  /** Returns the total bytes that this thread has allocated. */
  static long allocatedBytes() {
    return THREADS.getCurrentThreadAllocatedBytes();
  }

  Turns untimed(Runnable work) {
    order.add(work);
    return this;
  }

  Turns run(int warmUps) {
    for (turn = -warmUps; turn < turns; turn++) {
      order.forEach(Runnable::run);
    }
    return this;
  }

  double ms(String work) {
    return median(each -> of(work).ms[each]);
  }

  double ratio(String work, String yardstick) {
    return median(each -> of(work).ms[each] / of(yardstick).ms[each]);
  }

  double garbageBytes(String work) {
    return median(each -> of(work).bytes[each]);
  }

  private Samples of(String work) {
    return requireNonNull(samples.get(work), work);
  }

  private double median(IntToDoubleFunction value) {
    return IntStream.range(0, turns).mapToDouble(value).sorted().toArray()[turns / 2];
  }
}
