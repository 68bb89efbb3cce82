package io.gradwire.jmh;

import io.gradwire.compress.Compressor;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import java.util.function.IntToDoubleFunction;
import java.util.stream.IntStream;

/**
 * Times a copy, a whole compress and a decompress in turns, and prints the medians of their ratios.
 * On a shared machine the speed of memory drifts by more than JMH's separate runs can cancel.
 */
public final class BesideCopy {
  private static final int TURNS = 301;

  private BesideCopy() {}

  /** Takes a spec, a length, and perhaps a number of turns. A tenth as many warm up. */
  public static void main(String[] args) {
    Gradients gradients = Gradients.of(Integer.parseInt(args[1]));
    int turns = args.length > 2 ? Integer.parseInt(args[2]) : TURNS;
    float[] target = new float[gradients.length];
    double[] copies = new double[turns];
    double[] encodes = new double[turns];
    double[] decodes = new double[turns];
    Frame[] frame = new Frame[1];
    KernelChoice kernels = new KernelChoice("auto", 1);
    try (Compressor compressor =
        CodecSpec.parse(args[0]).codec(Layout.flat(gradients.length), kernels)) {
      for (int turn = -turns / 10; turn < turns; turn++) {
        int slot = Math.max(0, turn);
        copies[slot] = millis(() -> gradients.copyTo(target));
        encodes[slot] = millis(() -> frame[0] = compressor.compress(gradients.next()));
        decodes[slot] = millis(() -> compressor.decompress(frame[0], Tensor.wrap(target)));
      }
      System.out.printf(
          "%s on %s, one thread: copy %.1f ms, compress %s, decompress %s, %.3f bits an element%n",
          args[0],
          kernels.resolvedName(),
          sorted(turns, turn -> copies[turn])[turns / 2],
          beside(encodes, copies),
          beside(decodes, copies),
          8.0 * (double) frame[0].size() / gradients.length);
    }
  }

  private static String beside(double[] times, double[] copies) {
    int turns = times.length;
    double[] ratios = sorted(turns, turn -> times[turn] / copies[turn]);
    return "%.1f ms, ratio %.2f (quartiles %.2f and %.2f)"
        .formatted(
            sorted(turns, turn -> times[turn])[turns / 2],
            ratios[turns / 2],
            ratios[turns / 4],
            ratios[3 * turns / 4]);
  }

  private static double[] sorted(int turns, IntToDoubleFunction value) {
    return IntStream.range(0, turns).mapToDouble(value).sorted().toArray();
  }

  private static double millis(Runnable work) {
    long startNs = System.nanoTime();
    work.run();
    return (System.nanoTime() - startNs) / 1e6;
  }
}
