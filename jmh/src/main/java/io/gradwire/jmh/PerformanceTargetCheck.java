package io.gradwire.jmh;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.KernelChoice;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.Consumer;

/**
 * A command that checks the performance targets for compression. Each time is compared with a
 * baseline in the same {@link InterleavedTimer}.
 */
public final class PerformanceTargetCheck {
  /**
   * A codec and its target: compressing may take at most {@code maxCopies} times as long as a copy.
   */
  private record CodecTarget(
      String name, String spec, double density, int stateTensors, double maxCopies) {}

  private static final CodecTarget DGC =
      new CodecTarget("dgc", "dgc:momentum=0.9,nesterov=true", 0.002, 2, 3.5);
  private static final CodecTarget TOPK =
      new CodecTarget("topk", "topk:density=0.001", 0.001, 1, 3);
  private static final List<CodecTarget> CODEC_TARGETS = List.of(DGC, TOPK);
  private static final List<String> PARTS = List.of("speed", "scale", "steady", "garbage");

  private static final int MISSED_STATUS = 3;
  private static final int LENGTH = 25_000_000;
  private static final int STEADY_LENGTH = 1_000_000;
  private static final int STEADY_STEPS = 10_000;
  private static final int WARM_UP_STEPS = 100;

  /**
   * Before this step the momentum is still building up, and the threshold moves more than in
   * training.
   */
  private static final int SETTLING_STEPS = 30;

  /** The ratio by which the median times of two identical tasks can differ. */
  private static final double NOISE_RATIO = 1.05;

  /** Bytes per selected entry: 24 as a candidate, 12 once selected, and the rest in the frame. */
  private static final double ENTRY_BYTES = 48;

  /** One byte per 50 elements, which allows for a step's views and lambdas. */
  private static final double FIXED_GARBAGE_BYTES = STEADY_LENGTH / 50.0;

  private final Consumer<PerformanceTargetResult> report;

  private PerformanceTargetCheck(Consumer<PerformanceTargetResult> report) {
    this.report = report;
  }

  /** The arguments are an optional {@code --json}, and the parts to run; the default is all. */
  public static void main(String[] args) {
    boolean json = Arrays.asList(args).contains("--json");
    List<String> parts = Arrays.stream(args).filter(arg -> !arg.equals("--json")).toList();
    if (!PARTS.containsAll(parts)) {
      throw new IllegalArgumentException("the arguments are --json and any of " + PARTS);
    }
    List<PerformanceTargetResult> all = new ArrayList<>();
    PerformanceTargetCheck targets =
        new PerformanceTargetCheck(
            result -> {
              all.add(result);
              System.out.println(json ? result.toJson() : result.toText());
            });
    for (String part : parts.isEmpty() ? PARTS : parts) {
      switch (part) {
        case "speed" -> GradientSource.KINDS.forEach(targets::measureSpeed);
        case "scale" -> targets.measureScaling();
        case "steady" -> targets.measureLongRun();
        default -> targets.measureGarbage();
      }
    }
    // With --json the status is always 0, and the reader checks the results.
    System.exit(json || all.stream().allMatch(PerformanceTargetResult::isMet) ? 0 : MISSED_STATUS);
  }

  private static BenchmarkedCodec open(String spec, int threads, float[] output) {
    return BenchmarkedCodec.open(spec, new KernelChoice("vector", threads), Tensor.wrap(output));
  }

  private void measureSpeed(String data) {
    GradientSource gradientSource = GradientSource.of(data, LENGTH);
    float[] target = new float[LENGTH];
    String suffix = data.equals("gaussian") ? "" : "-" + data;
    Nd4jThresholdBenchmark nd4jBaseline = new Nd4jThresholdBenchmark();
    nd4jBaseline.open(gradientSource);
    for (CodecTarget codecTarget : CODEC_TARGETS) {
      ExecutorService secondThread = Executors.newSingleThreadExecutor();
      try (BenchmarkedCodec oneThread = open(codecTarget.spec, 1, target);
          BenchmarkedCodec twoThreads = open(codecTarget.spec, 2, target)) {
        InterleavedTimer timer =
            new InterleavedTimer(41)
                .time("copy", () -> gradientSource.copyTo(target, 0, LENGTH))
                .time("one", () -> oneThread.compress(gradientSource.next()))
                .time("copy on two", () -> copyOnTwoThreads(gradientSource, target, secondThread))
                .time("two", () -> twoThreads.compress(gradientSource.last()))
                .run(SETTLING_STEPS);
        PerformanceTargetResult single =
            new PerformanceTargetResult(codecTarget.name + suffix, timer.medianMs("one"))
                .with("copy_ms", timer.medianMs("copy"))
                .atMost("copies", timer.ratio("one", "copy"), codecTarget.maxCopies);
        if (codecTarget.equals(TOPK)) {
          InterleavedTimer nd4jComparison =
              new InterleavedTimer(9)
                  .untimed(() -> nd4jBaseline.load(gradientSource))
                  .time("peer", nd4jBaseline::thresholdEncode)
                  .time("one", () -> oneThread.compress(gradientSource.last()))
                  .run(2);
          single
              .with("threshold_encode_ms", nd4jComparison.medianMs("peer"))
              .atLeast("over_threshold_encode", nd4jComparison.ratio("peer", "one"), 1);
        }
        report.accept(single);
        double copySpeedup = timer.ratio("copy", "copy on two");
        report.accept(
            new PerformanceTargetResult(
                    codecTarget.name + "-2-threads" + suffix, timer.medianMs("two"))
                .with("copy_speedup", copySpeedup)
                .atLeast("speedup", timer.ratio("one", "two"), copySpeedup));
      } finally {
        secondThread.shutdown();
      }
    }
    nd4jBaseline.close();
  }

  private static void copyOnTwoThreads(
      GradientSource gradientSource, float[] target, ExecutorService secondThread) {
    int half = target.length / 2;
    CompletableFuture<Void> upper =
        CompletableFuture.runAsync(
            () -> gradientSource.copyTo(target, half, target.length), secondThread);
    gradientSource.copyTo(target, 0, half);
    upper.join();
  }

  /**
   * Total allocation is an upper bound on a compressor's memory, whatever the garbage collector
   * does.
   */
  private void measureScaling() {
    GradientSource baseGradients = GradientSource.of("gaussian", LENGTH);
    GradientSource largeGradients = GradientSource.of("gaussian", 10 * LENGTH);
    float[] output = new float[largeGradients.length];
    for (CodecTarget codecTarget : CODEC_TARGETS) {
      try (BenchmarkedCodec small = open(codecTarget.spec, 1, new float[baseGradients.length]);
          BenchmarkedCodec big = open(codecTarget.spec, 1, output)) {
        // The small one runs first, since vector loops allocate until they are compiled.
        settle(small, baseGradients);
        long before = InterleavedTimer.allocatedBytes();
        settle(big, largeGradients);
        double allocated = (double) (InterleavedTimer.allocatedBytes() - before);
        InterleavedTimer timer =
            new InterleavedTimer(15)
                .time("small", () -> small.compress(baseGradients.next()))
                .time("big", () -> big.compress(largeGradients.next()))
                .run(0);
        double state = (double) codecTarget.stateTensors * Float.BYTES * largeGradients.length;
        double baseGarbage = timer.garbageBytes("small");
        report.accept(
            new PerformanceTargetResult(codecTarget.name + "-250M", timer.medianMs("big"))
                .atMost("over_25M", timer.ratio("big", "small"), 11)
                .with("state_mb", state / 1e6)
                .atMost(
                    "more_bytes_an_entry",
                    (allocated - state) / (codecTarget.density * largeGradients.length),
                    ENTRY_BYTES)
                .with("garbage_bytes_25M", baseGarbage)
                .atMost(
                    "garbage_bytes",
                    timer.garbageBytes("big"),
                    Math.ceil(NOISE_RATIO * baseGarbage)));
      }
    }
  }

  private static void settle(BenchmarkedCodec codec, GradientSource gradientSource) {
    for (int step = 0; step < SETTLING_STEPS; step++) {
      codec.compress(gradientSource.next());
    }
  }

  /**
   * Checks that a compressor does not slow down over a long run. Its gradients shrink a
   * thousandfold, and a quarter of them become zero early, so that the momentum decays through
   * subnormal values. It is then timed against a fresh compressor.
   */
  private void measureLongRun() {
    GradientSource gradientSource = GradientSource.of("recorded", STEADY_LENGTH);
    float[] values = new float[STEADY_LENGTH];
    Tensor gradient = Tensor.wrap(values);
    for (String spec : List.of(DGC.spec, TOPK.spec, "int8", "sign")) {
      try (BenchmarkedCodec aged = open(spec, 1, values);
          BenchmarkedCodec fresh = open(spec, 1, values)) {
        for (int step = 0; step < STEADY_STEPS; step++) {
          decayGradient(gradientSource.next(), step, values);
          aged.compress(gradient);
        }
        InterleavedTimer timer =
            new InterleavedTimer(301)
                .untimed(() -> decayGradient(gradientSource.next(), STEADY_STEPS, values))
                .time("young", () -> fresh.compress(gradient))
                .untimed(() -> decayGradient(gradientSource.last(), STEADY_STEPS, values))
                .time("old", () -> aged.compress(gradient))
                .run(WARM_UP_STEPS);
        report.accept(
            new PerformanceTargetResult(
                    spec.replaceAll(":.*", "") + "-10000-steps", timer.medianMs("old"))
                .atMost("over_young", timer.ratio("old", "young"), NOISE_RATIO));
      }
    }
  }

  /**
   * Measures every codec's garbage in the same JVM, since how the JIT compiles a loop can depend on
   * what ran before. A vector loop that allocates produces several bytes per element.
   */
  private void measureGarbage() {
    GradientSource gradientSource = GradientSource.of("recorded", STEADY_LENGTH);
    float[] output = new float[STEADY_LENGTH];
    for (String text : BenchmarkSuite.specs()) {
      String spec = text.replace(';', ',');
      try (BenchmarkedCodec codec = open(spec, 1, output)) {
        InterleavedTimer timer =
            new InterleavedTimer(11)
                .time("compress", () -> codec.compress(gradientSource.next()))
                .time("decompress", codec::decompress)
                .run(WARM_UP_STEPS);
        double bytes = timer.garbageBytes("compress") + timer.garbageBytes("decompress");
        report.accept(
            new PerformanceTargetResult("garbage-" + spec, timer.medianMs("compress"))
                .atMost("garbage_bytes", bytes, FIXED_GARBAGE_BYTES));
      }
    }
  }

  private static void decayGradient(Tensor recorded, int step, float[] out) {
    int nonZeroCount = step < WARM_UP_STEPS ? out.length : out.length / 4 * 3;
    float scale = (float) Math.pow(1e-3, (double) step / STEADY_STEPS);
    recorded.read(0, out, 0, nonZeroCount);
    for (int i = 0; i < nonZeroCount; i++) {
      out[i] *= scale;
    }
    Arrays.fill(out, nonZeroCount, out.length, 0);
  }
}
