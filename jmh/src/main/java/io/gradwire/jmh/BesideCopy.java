package io.gradwire.jmh;

import io.gradwire.compress.Compressor;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import java.util.Arrays;
import java.util.stream.Stream;

/**
 * Times a whole compress and a copy in turns, and prints the median of their ratios. On a shared
 * machine the speed of memory drifts by more than JMH's separate runs can cancel.
 */
public final class BesideCopy {
  private static final int WARM_UPS = 30;
  private static final int TURNS = 301;

  private BesideCopy() {}

  /** Takes a spec and a length. */
  public static void main(String[] args) {
    Gradients gradients = Gradients.of(Integer.parseInt(args[1]));
    float[] target = new float[gradients.length];
    double[] copies = new double[TURNS];
    double[] steps = new double[TURNS];
    double[] ratios = new double[TURNS];
    KernelChoice kernels = new KernelChoice("auto", 1);
    try (Compressor compressor =
        CodecSpec.parse(args[0]).codec(Layout.flat(gradients.length), kernels)) {
      for (int turn = -WARM_UPS; turn < TURNS; turn++) {
        int slot = Math.max(0, turn);
        copies[slot] = millis(() -> gradients.copyTo(target));
        steps[slot] = millis(() -> compressor.compress(gradients.next()));
        ratios[slot] = steps[slot] / copies[slot];
      }
    }
    Stream.of(copies, steps, ratios).forEach(Arrays::sort);
    System.out.printf(
        "%s on %s, one thread: %.1f ms, copy %.1f ms, ratio %.2f (quartiles %.2f and %.2f)%n",
        args[0],
        kernels.resolvedName(),
        steps[TURNS / 2],
        copies[TURNS / 2],
        ratios[TURNS / 2],
        ratios[TURNS / 4],
        ratios[3 * TURNS / 4]);
  }

  private static double millis(Runnable work) {
    long startNs = System.nanoTime();
    work.run();
    return (System.nanoTime() - startNs) / 1e6;
  }
}
