package io.gradwire.jmh;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Compressor;
import io.gradwire.compress.Layout;
import java.lang.management.ManagementFactory;
import java.lang.ref.Reference;

/** Prints the heap that a compressor holds after some steps, beyond its u and v. */
public final class Footprint {
  private static final int STEPS = 30;

  private Footprint() {}

  /** Takes a spec with momentum, and a length. */
  public static void main(String[] args) {
    Gradients gradients = Gradients.of(Integer.parseInt(args[1]));
    Compression compression = Compression.parse(args[0]);
    long before = usedHeap();
    try (Compressor compressor = compression.compressor(Layout.flat(gradients.length))) {
      for (int step = 0; step < STEPS; step++) {
        compressor.compress(gradients.next());
      }
      long held = usedHeap() - before;
      long state = 2L * Float.BYTES * gradients.length;
      System.out.printf(
          "%s holds %,d bytes: %,d for u and v, and %,d more%n",
          compression, held, state, held - state);
    } finally {
      Reference.reachabilityFence(gradients);
    }
  }

  private static long usedHeap() {
    ManagementFactory.getMemoryMXBean().gc();
    return ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getUsed();
  }
}
