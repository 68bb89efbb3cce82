package io.gradwire.experiments.bench;

import static io.gradwire.cli.common.FlagChecks.badInput;

import io.gradwire.cli.admin.AvailableKernelBackend;
import io.gradwire.cli.common.FlagChecks;
import io.gradwire.cli.common.JsonLine;
import io.gradwire.compress.Compressor;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.state.GradientResidual;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.KernelTestCases;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.MomentumUpdate;
import io.gradwire.compress.internal.kernel.SparseVector;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.experiments.report.TimingStatistics;
import java.io.PrintWriter;
import java.util.List;
import java.util.Locale;
import java.util.SplittableRandom;
import java.util.function.Supplier;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

/**
 * Times each kernel and a plain copy in the same memory. The two run alternately. Each time is a
 * median of wall-clock times that include every launch, wait and transfer.
 */
@Command(
    name = "kernels",
    sortOptions = false,
    description =
        "Time every kernel on every available backend, and compare it with a plain memory copy.")
final class KernelBenchmarkCommand implements Runnable {
  private static final int MAX_ELEMENTS = 1_000_000_000;
  private static final int MAX_PASSES = 100_000;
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

  private record KernelTiming(String kernel, double timeMs, double copyMs, double copies) {}

  @Spec CommandSpec spec;

  @Option(
      names = "--elements",
      paramLabel = "N",
      description = "The floats in a tensor (default: 10000000).")
  int elements = 10_000_000;

  @Option(
      names = "--form",
      paramLabel = "FORM",
      description = "Time only this backend: scalar, vector, cuda, or one GPU such as cuda:0.")
  String backendFilter = "";

  @Mixin RepetitionOptions passes = new RepetitionOptions(5, 3);

  @Option(names = "--json", description = "Print one JSON object for each kernel and backend.")
  boolean json;

  @Override
  public void run() {
    FlagChecks.requireInRange("--elements", elements, 1, MAX_ELEMENTS);
    passes.requireAtMost(MAX_PASSES);
    PrintWriter out = spec.commandLine().getOut();
    KernelChoice choice = KernelChoice.from(System.getenv());
    // Throws if the environment asks for a backend that is not available here.
    choice.resolvedName();
    int threads = choice.threads();
    List<AvailableKernelBackend> backends = selectBackends(AvailableKernelBackend.listAll(threads));
    if (!json) {
      out.printf(
          Locale.ROOT,
          "# %,d floats, %d threads on the CPU, medians of %d%n",
          elements,
          threads,
          passes.timed);
      out.println("# form      kernel                      ms    copy ms   copies");
    }
    for (AvailableKernelBackend backend : backends) {
      backend.withKernels(
          kernels -> {
            timeKernels(backend, kernels);
            return backend;
          });
    }
  }

  private List<AvailableKernelBackend> selectBackends(List<AvailableKernelBackend> available) {
    List<AvailableKernelBackend> backends =
        available.stream()
            .filter(
                backend ->
                    backendFilter.isEmpty()
                        || backend.name().matches(Pattern.quote(backendFilter) + "([-:]\\d+)?"))
            .toList();
    if (backends.isEmpty()) {
      throw badInput(
          "--form is \"%s\", but the available backends are %s; run gradwire doctor to see why"
              + " others are missing",
          backendFilter,
          String.join(", ", available.stream().map(AvailableKernelBackend::name).toList()));
    }
    return backends;
  }

  private void timeKernels(AvailableKernelBackend backend, Kernels kernels) {
    if (backend.device() == SegmentedTensor.HOST && elements > JIT_LENGTH) {
      for (KernelTestCases.KernelCase each :
          new KernelTestCases(kernels, JIT_LENGTH, false).all()) {
        repeat(JIT_PASSES, each.pass());
      }
    }
    List<KernelTestCases.KernelCase> cases = new KernelTestCases(kernels, elements, false).all();
    Runnable copy = cases.get(0).pass();
    cases.forEach(each -> print(backend, timeAgainstCopy(copy, each.name(), each.pass())));
    timeDgcSteps(backend, kernels, copy);
  }

  /**
   * Times "dgc step", which does the same work as the PyTorch baseline, and "dgc compress", which
   * also encodes the frame on the host.
   */
  private void timeDgcSteps(AvailableKernelBackend backend, Kernels kernels, Runnable copy) {
    Tensor noise =
        KernelTestCases.gaussian(kernels.allocate(elements + (long) WINDOWS * WINDOW_STEP), 9);
    SplittableRandom random = new SplittableRandom(1);
    Supplier<Tensor> gradients =
        () -> noise.slice((long) random.nextInt(WINDOWS) * WINDOW_STEP, elements);
    GradientResidual residual = new GradientResidual(kernels, elements, true);
    SparseVector sent = new SparseVector();
    int k = (int) Math.ceil(DENSITY * elements);
    Runnable step =
        () -> {
          Tensor gradient = gradients.get();
          residual.addAndSelect(gradient, kernels.maxMagnitude(gradient), MOMENTUM, k, sent);
          residual.subtractSent(sent, true);
        };
    repeat(SETTLING_STEPS, step);
    print(backend, timeAgainstCopy(copy, "dgc step", step));
    try (Compressor compressor =
        CodecSpec.parse(DGC).codec(Layout.flat(elements), backend.choice())) {
      Runnable compress = () -> compressor.compress(gradients.get());
      repeat(SETTLING_STEPS, compress);
      print(backend, timeAgainstCopy(copy, "dgc compress", compress));
    }
  }

  private static void repeat(int times, Runnable pass) {
    IntStream.range(0, times).forEach(time -> pass.run());
  }

  private KernelTiming timeAgainstCopy(Runnable copy, String name, Runnable pass) {
    repeat(passes.warmUps, pass);
    double[] copyTimes = new double[passes.timed];
    double[] times = new double[passes.timed];
    for (int i = 0; i < times.length; i++) {
      copyTimes[i] = TimingStatistics.millisOf(copy);
      times[i] = TimingStatistics.millisOf(pass);
    }
    double ms = TimingStatistics.median(times);
    double copyMs = TimingStatistics.median(copyTimes);
    return new KernelTiming(name, ms, copyMs, ms / copyMs);
  }

  private void print(AvailableKernelBackend backend, KernelTiming timing) {
    PrintWriter out = spec.commandLine().getOut();
    if (json) {
      out.println(
          new JsonLine()
              .put("form", backend.name())
              .put("elements", elements)
              .put("threads", backend.choice().threads())
              .putAll(timing));
    } else {
      out.printf(
          Locale.ROOT,
          "%-11s %-19s %10.3f %10.3f %8.2f%n",
          backend.name(),
          timing.kernel,
          timing.timeMs,
          timing.copyMs,
          timing.copies);
    }
  }
}
