package io.gradwire.jmh;

import io.gradwire.Communicator;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.training.LocalUpdates;
import io.gradwire.training.adapter.OptimizerTraits;
import io.gradwire.training.internal.local.LocalSgdSettings;
import io.gradwire.transport.internal.netty.ChannelProvider;
import java.lang.management.ManagementFactory;
import java.lang.ref.Reference;
import java.util.List;
import java.util.Locale;
import java.util.Map;

/**
 * A command that times a whole step of local updates against a plain array copy, on one thread, and
 * measures the heap that they hold. The step includes its background round, in a group of one that
 * has the settings of two workers.
 */
public final class LocalStepBenchmark {
  private static final int ITERATIONS = 31;

  /** Enough for the JIT compiler to finish, and for the residual to build up. */
  private static final int WARM_UPS = 60;

  private LocalStepBenchmark() {}

  /** The arguments are a number of weights, and one or more specs. */
  public static void main(String[] args) {
    if (args.length < 2) {
      throw new IllegalArgumentException("give a length, and one or more specs");
    }
    int length = Integer.parseInt(args[0]);
    GradientSource gradients = GradientSource.of("gaussian", length);
    Layout mostlyFrozen =
        Layout.builder()
            .add("body", Layout.Kind.FROZEN, length - length / 10)
            .add("head", length / 10)
            .build();
    for (String spec : List.of(args).subList(1, args.length)) {
      measure(spec, "SGD", OptimizerTraits.sgd(0.9), Layout.flat(length), gradients);
      measure(spec, "Adam", OptimizerTraits.adaptive(0.9), Layout.flat(length), gradients);
      measure(spec, "Adam, 90% frozen", OptimizerTraits.adaptive(0.9), mostlyFrozen, gradients);
    }
  }

  private static void measure(
      String spec,
      String name,
      OptimizerTraits optimizer,
      Layout layout,
      GradientSource gradients) {
    Tensor weights = Tensor.wrap(new float[gradients.length]);
    float[] copy = new float[gradients.length];
    WorkerSettings settings = WorkerSettings.read(Map.of("GRADWIRE_THREADS", "1"), Map.of());
    Compression forTwo =
        LocalSgdSettings.derive(Compression.parse(spec), layout, optimizer, 2).compression();
    long heapBefore = liveHeap();
    try (Kernels kernels = settings.kernels().open();
        Communicator world = GroupCommunicator.join(settings, ChannelProvider.memory());
        LocalUpdates local =
            LocalUpdates.open(world, "model", layout, weights, forTwo, optimizer)) {
      InterleavedTimer timer =
          new InterleavedTimer(ITERATIONS)
              .untimed(
                  () ->
                      kernels.sum(
                          List.of(weights, gradients.next()),
                          SumCoefficients.firstPlus(-1e-3f),
                          weights))
              .time("copy", () -> gradients.copyTo(copy, 0, copy.length))
              .time(
                  "step",
                  () -> {
                    local.step();
                    world.barrier();
                  })
              .run(WARM_UPS);
      System.out.printf(
          Locale.ROOT,
          "%s under %s: copy %.4g ms, step %.4g ms (%.2f copies), %.2f bytes a weight%n",
          spec,
          name,
          timer.medianMs("copy"),
          timer.medianMs("step"),
          timer.ratio("step", "copy"),
          (double) (liveHeap() - heapBefore) / gradients.length);
    } finally {
      Reference.reachabilityFence(copy);
    }
  }

  private static long liveHeap() {
    ManagementFactory.getMemoryMXBean().gc();
    return ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getUsed();
  }
}
