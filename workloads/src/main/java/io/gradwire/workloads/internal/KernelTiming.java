package io.gradwire.workloads.internal;

import io.gradwire.compress.Compressor;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.Residual;
import io.gradwire.compress.internal.kernel.Drills;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Recurrence;
import io.gradwire.compress.internal.kernel.Selection;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.IntStream;

/** The time of one kernel and of a plain copy in the same memory, for {@code bench kernels}. The two run alternately. Each time is a median of wall-clock times that include every launch, wait and transfer. */
public record KernelTiming(String kernel, double ms, double copyMs) {
  private static final double DENSITY = 0.001;
  private static final Recurrence MOMENTUM = new Recurrence(1, 0.9f, false);
  private static final String DGC = "dgc:momentum=0.9,density=0.001,bits=32,masking=true";

  /** Each step's gradient is a random window into a longer noise tensor. Repeating one gradient would make the top-k threshold unrealistically easy to estimate. */
  private static final int WINDOWS = 1 << 14;

  private static final int WINDOW_STEP = 64;

  /** In these first steps the momentum builds up, and the threshold moves more than in training. */
  private static final int SETTLING_STEPS = 30;

  private static final int JIT_LENGTH = 1 << 15;
  private static final int JIT_PASSES = 300;

  /** The tensor length, and the numbers of warm-up and timed passes. */
  public record Plan(int length, int warmUps, int passes) {}

  /** Times every kernel of a backend, and then whole steps of {@code dgc}. */
  public static void measure(KernelForm form, Plan plan, Consumer<KernelTiming> report) {
    form.with(
        kernels -> {
          if (form.device() == SegmentedTensor.HOST && plan.length > JIT_LENGTH) {
            for (Drills.Drill drill : new Drills(kernels, JIT_LENGTH, false).all()) {
              IntStream.range(0, JIT_PASSES).forEach(pass -> drill.pass().run());
            }
          }
          List<Drills.Drill> drills = new Drills(kernels, plan.length, false).all();
          Runnable copy = drills.get(0).pass();
          drills.forEach(drill -> report.accept(beside(copy, drill.name(), drill.pass(), plan)));
          measureSteps(form, kernels, copy, plan, report);
          return form;
        });
  }

  /** Times "dgc step", which does the same work as the PyTorch baseline, and "dgc compress", which also encodes the frame on the host. */
  private static void measureSteps(
      KernelForm form, Kernels kernels, Runnable copy, Plan plan, Consumer<KernelTiming> report) {
    Tensor noise = Drills.gaussian(kernels.allocate(plan.length + (long) WINDOWS * WINDOW_STEP), 9);
    SplittableRandom random = new SplittableRandom(1);
    Supplier<Tensor> gradients =
        () -> noise.slice((long) random.nextInt(WINDOWS) * WINDOW_STEP, plan.length);
    Plan settled = new Plan(plan.length, plan.warmUps + SETTLING_STEPS, plan.passes);
    Residual residual = new Residual(kernels, plan.length, true);
    Selection sent = new Selection();
    int k = (int) Math.ceil(DENSITY * plan.length);
    Runnable step =
        () -> {
          Tensor gradient = gradients.get();
          residual.addAndSelect(gradient, kernels.maxMagnitude(gradient), MOMENTUM, k, sent);
          residual.settle(sent, true);
        };
    report.accept(beside(copy, "dgc step", step, settled));
    try (Compressor compressor =
        CodecSpec.parse(DGC).codec(Layout.flat(plan.length), form.choice())) {
      report.accept(
          beside(copy, "dgc compress", () -> compressor.compress(gradients.get()), settled));
    }
  }

  private static KernelTiming beside(Runnable copy, String name, Runnable pass, Plan plan) {
    IntStream.range(0, plan.warmUps).forEach(turn -> pass.run());
    double[] copies = new double[plan.passes];
    double[] passes = new double[plan.passes];
    for (int turn = 0; turn < plan.passes; turn++) {
      copies[turn] = millis(copy);
      passes[turn] = millis(pass);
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
