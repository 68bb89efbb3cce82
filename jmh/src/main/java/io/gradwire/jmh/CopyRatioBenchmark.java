package io.gradwire.jmh;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.KernelChoice;
import java.util.List;
import java.util.Locale;

/**
 * A command that times compressing and decompressing against a plain array copy, interleaved on one
 * thread.
 */
public final class CopyRatioBenchmark {
  private static final int ITERATIONS = 31;

  /** Enough for the JIT compiler to finish, and for momentum to build up. */
  private static final int MIN_WARM_UPS = 20;

  private static final int MIN_WARM_UP_ELEMENTS = 200_000_000;

  private CopyRatioBenchmark() {}

  /** The arguments are a tensor length, a kind of gradient data, and one or more specs. */
  public static void main(String[] args) {
    if (args.length < 3) {
      throw new IllegalArgumentException("give a length, a kind of data, and one or more specs");
    }
    GradientSource gradientSource = GradientSource.of(args[1], Integer.parseInt(args[0]));
    float[] target = new float[gradientSource.length];
    KernelChoice kernels = new KernelChoice(KernelChoice.from(System.getenv()).backend(), 1);
    System.out.printf(
        Locale.ROOT,
        "%,d elements of %s data, %s, one thread%n",
        target.length,
        args[1],
        kernels.resolvedName());
    for (String spec : List.of(args).subList(2, args.length)) {
      try (BenchmarkedCodec codec = BenchmarkedCodec.open(spec, kernels, Tensor.wrap(target))) {
        InterleavedTimer timer =
            new InterleavedTimer(ITERATIONS)
                .time("copy", () -> gradientSource.copyTo(target, 0, target.length))
                .time("compress", () -> codec.compress(gradientSource.next()))
                .time("decompress", codec::decompress)
                .run(Math.max(MIN_WARM_UPS, MIN_WARM_UP_ELEMENTS / (target.length + 10_000)));
        System.out.printf(
            Locale.ROOT,
            "%s: copy %.4g ms, compress %s, decompress %s, %.3f bits an element%n",
            spec,
            timer.medianMs("copy"),
            formatAgainstCopy(timer, "compress"),
            formatAgainstCopy(timer, "decompress"),
            8.0 * (double) codec.compress(gradientSource.next()) / target.length);
      }
    }
  }

  private static String formatAgainstCopy(InterleavedTimer timer, String task) {
    return String.format(
        Locale.ROOT,
        "%.4g ms (%.2f copies, %.0f B of garbage)",
        timer.medianMs(task),
        timer.ratio(task, "copy"),
        timer.garbageBytes(task));
  }
}
