package io.gradwire.experiments.bench;

import io.gradwire.cli.admin.AvailableBackend;
import io.gradwire.compress.Compressor;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.state.GradientResidual;
import io.gradwire.compress.internal.kernel.KernelSelfTest;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.MomentumUpdate;
import io.gradwire.compress.internal.kernel.SparseVector;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.IntStream;

/**
 * The time of one kernel and of a plain copy in the same memory, for {@code bench kernels}. The two
 * run alternately. Each time is a median of wall-clock times that include every launch, wait and
 * transfer.
 */
public record KernelTiming(String kernel, double ms, double copyMs) {
  private static final double DENSITY = 0.001;
  private static final MomentumUpdate MOMENTUM = new MomentumUpdate(1, 0.9f, false);
  private static final String DGC = "dgc:momentum=0.9,density=0.001,bits=32,masking=true";

  /**
   * Each step's gradient is a random window into a longer noise tensor. Repeating one gradient
   * would make the top-k threshold unrealistically easy to estimate.
   */
  private static final int WINDOWS = 1 << 14;

  private static final int WINDOW_STEP = 64;

  /** In these first steps the momentum builds up, and the threshold moves more than in training. */
  private static final int SETTLING_STEPS = 30;

  private static final int JIT_LENGTH = 1 << 15;
  private static final int JIT_PASSES = 300;

  /** The tensor length, and the numbers of warm-up and timed passes. */
  public record Plan(int length, int warmUps, int passes) {}

  /** Times every kernel of a backend, and then whole steps of {@code dgc}. */
  public static void measure(AvailableBackend backend, Plan plan, Consumer<KernelTiming> report) {
    backend.withKernels(
        kernels -> {
          if (backend.device() == SegmentedTensor.HOST && plan.length > JIT_LENGTH) {
            for (KernelSelfTest.KernelCase kernelCase :
                new KernelSelfTest(kernels, JIT_LENGTH, false).all()) {
              IntStream.range(0, JIT_PASSES).forEach(pass -> kernelCase.pass().run());
            }
          }
          List<KernelSelfTest.KernelCase> kernelCases =
              new KernelSelfTest(kernels, plan.length, false).all();
          Runnable copy = kernelCases.get(0).pass();
          kernelCases.forEach(
              kernelCase ->
                  report.accept(timeAgainstCopy(copy, kernelCase.name(), kernelCase.pass(), plan)));
          measureSteps(backend, kernels, copy, plan, report);
          return backend;
        });
  }

  /**
   * Times "dgc step", which does the same work as the PyTorch baseline, and "dgc compress", which
   * also encodes the frame on the host.
   */
  private static void measureSteps(
      AvailableBackend backend,
      Kernels kernels,
      Runnable copy,
      Plan plan,
      Consumer<KernelTiming> report) {
    Tensor noise =
        KernelSelfTest.gaussian(kernels.allocate(plan.length + (long) WINDOWS * WINDOW_STEP), 9);
    SplittableRandom random = new SplittableRandom(1);
    Supplier<Tensor> gradients =
        () -> noise.slice((long) random.nextInt(WINDOWS) * WINDOW_STEP, plan.length);
    Plan withSettling = new Plan(plan.length, plan.warmUps + SETTLING_STEPS, plan.passes);
    GradientResidual residual = new GradientResidual(kernels, plan.length, true);
    SparseVector sent = new SparseVector();
    int k = (int) Math.ceil(DENSITY * plan.length);
    Runnable step =
        () -> {
          Tensor gradient = gradients.get();
          residual.addAndSelect(gradient, kernels.maxMagnitude(gradient), MOMENTUM, k, sent);
          residual.subtractSent(sent, true);
        };
    report.accept(timeAgainstCopy(copy, "dgc step", step, withSettling));
    try (Compressor compressor =
        CodecSpec.parse(DGC).codec(Layout.flat(plan.length), backend.choice())) {
      report.accept(
          timeAgainstCopy(
              copy, "dgc compress", () -> compressor.compress(gradients.get()), withSettling));
    }
  }

  private static KernelTiming timeAgainstCopy(
      Runnable copy, String name, Runnable pass, Plan plan) {
    IntStream.range(0, plan.warmUps).forEach(iteration -> pass.run());
    double[] copies = new double[plan.passes];
    double[] passes = new double[plan.passes];
    for (int iteration = 0; iteration < plan.passes; iteration++) {
      copies[iteration] = millis(copy);
      passes[iteration] = millis(pass);
    }
    Arrays.sort(copies);
    Arrays.sort(passes);
    return new KernelTiming(name, passes[plan.passes / 2], copies[plan.passes / 2]);
  }

  private static double millis(Runnable work) {
    long startNs = System.nanoTime();
    work.run();
    return (System.nanoTime() - startNs) / 1e6;
  }
}
