package io.gradwire.jmh;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.KernelChoice;
import java.util.List;
import java.util.Locale;

/** A command that times compressing and decompressing against a plain array copy, interleaved on one thread. */
public final class BesideCopy {
  private static final int TURNS = 31;

  /** Enough for the JIT compiler to finish, and for momentum to build up. */
  private static final int LEAST_WARM_UPS = 20;

  private static final int LEAST_WARM_UP_ELEMENTS = 200_000_000;

  private BesideCopy() {}

  /** The arguments are a tensor length, a kind of gradient data, and one or more specs. */
  public static void main(String[] args) {
    if (args.length < 3) {
      throw new IllegalArgumentException("give a length, a kind of data, and one or more specs");
    }
    Gradients gradients = Gradients.of(args[1], Integer.parseInt(args[0]));
    float[] target = new float[gradients.length];
    KernelChoice kernels = new KernelChoice(KernelChoice.from(System.getenv()).form(), 1);
    System.out.printf(
        Locale.ROOT,
        "%,d elements of %s data, %s, one thread%n",
        target.length,
        args[1],
        kernels.resolvedName());
    for (String spec : List.of(args).subList(2, args.length)) {
      try (Codec codec = Codec.open(spec, kernels, Tensor.wrap(target))) {
        Turns turns =
            new Turns(TURNS)
                .time("copy", () -> gradients.copyTo(target, 0, target.length))
                .time("compress", () -> codec.compress(gradients.next()))
                .time("decompress", codec::decompress)
                .run(Math.max(LEAST_WARM_UPS, LEAST_WARM_UP_ELEMENTS / (target.length + 10_000)));
        System.out.printf(
            Locale.ROOT,
            "%s: copy %.4g ms, compress %s, decompress %s, %.3f bits an element%n",
            spec,
            turns.ms("copy"),
            beside(turns, "compress"),
            beside(turns, "decompress"),
            8.0 * (double) codec.compress(gradients.next()) / target.length);
      }
    }
  }

  private static String beside(Turns turns, String work) {
    return String.format(
        Locale.ROOT,
        "%.4g ms (%.2f copies, %.0f B of garbage)",
        turns.ms(work),
        turns.ratio(work, "copy"),
        turns.garbageBytes(work));
  }
}
