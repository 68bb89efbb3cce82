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

/** A command that checks the performance targets for compression. Each time is compared with a baseline in the same {@link Turns}. */
public final class Targets {
  /** A codec and its target: compressing may take at most {@code maxCopies} times as long as a copy. */
  private record Subject(String name, String spec, double density, int states, double copies) {}

  private static final Subject DGC =
      new Subject("dgc", "dgc:momentum=0.9,nesterov=true", 0.002, 2, 3.5);
  private static final Subject TOPK = new Subject("topk", "topk:density=0.001", 0.001, 1, 3);
  private static final List<Subject> SUBJECTS = List.of(DGC, TOPK);
  private static final List<String> PARTS = List.of("speed", "scale", "steady", "garbage");

  private static final int MISSED_STATUS = 3;
  private static final int LENGTH = 25_000_000;
  private static final int STEADY_LENGTH = 1_000_000;
  private static final int STEADY_STEPS = 10_000;
  private static final int YOUNG_STEPS = 100;

  /** Before this step the momentum is still building up, and the threshold moves more than in training. */
  private static final int SETTLING_STEPS = 30;

  /** The ratio by which the median times of two identical tasks can differ. */
  private static final double NOISE = 1.05;

  /** Bytes per selected entry: 24 as a candidate, 12 once selected, and the rest in the frame. */
  private static final double ENTRY_BYTES = 48;

  /** One byte per 50 elements, which allows for a step's views and lambdas. */
  private static final double FIXED_GARBAGE_BYTES = STEADY_LENGTH / 50.0;

  private final Consumer<Finding> report;

  private Targets(Consumer<Finding> report) {
    this.report = report;
  }

  /** The arguments are an optional {@code --json}, and the parts to run; the default is all. */
  public static void main(String[] args) {
    boolean json = Arrays.asList(args).contains("--json");
    List<String> parts = Arrays.stream(args).filter(arg -> !arg.equals("--json")).toList();
    if (!PARTS.containsAll(parts)) {
      throw new IllegalArgumentException("the arguments are --json and any of " + PARTS);
    }
    List<Finding> all = new ArrayList<>();
    Targets targets =
        new Targets(
            found -> {
              all.add(found);
              System.out.println(json ? found.json() : found.text());
            });
    for (String part : parts.isEmpty() ? PARTS : parts) {
      switch (part) {
        case "speed" -> Gradients.KINDS.forEach(targets::speed);
        case "scale" -> targets.scale();
        case "steady" -> targets.steady();
        default -> targets.garbage();
      }
    }
    // With --json the status is always 0, and the reader checks the results.
    System.exit(json || all.stream().allMatch(Finding::isMet) ? 0 : MISSED_STATUS);
  }

  private static Codec open(String spec, int threads, float[] output) {
    return Codec.open(spec, new KernelChoice("vector", threads), Tensor.wrap(output));
  }

  private void speed(String data) {
    Gradients gradients = Gradients.of(data, LENGTH);
    float[] target = new float[LENGTH];
    String suffix = data.equals("gaussian") ? "" : "-" + data;
    ThresholdBenchmark peer = new ThresholdBenchmark();
    peer.open(gradients);
    for (Subject subject : SUBJECTS) {
      ExecutorService second = Executors.newSingleThreadExecutor();
      try (Codec one = open(subject.spec, 1, target);
          Codec two = open(subject.spec, 2, target)) {
        Turns turns =
            new Turns(41)
                .time("copy", () -> gradients.copyTo(target, 0, LENGTH))
                .time("one", () -> one.compress(gradients.next()))
                .time("copy on two", () -> copyOnTwo(gradients, target, second))
                .time("two", () -> two.compress(gradients.last()))
                .run(SETTLING_STEPS);
        Finding single =
            new Finding(subject.name + suffix, turns.ms("one"))
                .with("copy_ms", turns.ms("copy"))
                .atMost("copies", turns.ratio("one", "copy"), subject.copies);
        if (subject.equals(TOPK)) {
          Turns rivals =
              new Turns(9)
                  .untimed(() -> peer.load(gradients))
                  .time("peer", peer::thresholdEncode)
                  .time("one", () -> one.compress(gradients.last()))
                  .run(2);
          single
              .with("threshold_encode_ms", rivals.ms("peer"))
              .atLeast("over_threshold_encode", rivals.ratio("peer", "one"), 1);
        }
        report.accept(single);
        double copySpeedup = turns.ratio("copy", "copy on two");
        report.accept(
            new Finding(subject.name + "-2-threads" + suffix, turns.ms("two"))
                .with("copy_speedup", copySpeedup)
                .atLeast("speedup", turns.ratio("one", "two"), copySpeedup));
      } finally {
        second.shutdown();
      }
    }
    peer.close();
  }

  private static void copyOnTwo(Gradients gradients, float[] target, ExecutorService second) {
    int half = target.length / 2;
    CompletableFuture<Void> upper =
        CompletableFuture.runAsync(() -> gradients.copyTo(target, half, target.length), second);
    gradients.copyTo(target, 0, half);
    upper.join();
  }

  /** Total allocation is an upper bound on a compressor's memory, whatever the garbage collector does. */
  private void scale() {
    Gradients usual = Gradients.of("gaussian", LENGTH);
    Gradients large = Gradients.of("gaussian", 10 * LENGTH);
    float[] output = new float[large.length];
    for (Subject subject : SUBJECTS) {
      try (Codec small = open(subject.spec, 1, new float[usual.length]);
          Codec big = open(subject.spec, 1, output)) {
        // The small one runs first, since vector loops allocate until they are compiled.
        settle(small, usual);
        long before = Turns.allocatedBytes();
        settle(big, large);
        double held = (double) (Turns.allocatedBytes() - before);
        Turns turns =
            new Turns(15)
                .time("small", () -> small.compress(usual.next()))
                .time("big", () -> big.compress(large.next()))
                .run(0);
        double state = (double) subject.states * Float.BYTES * large.length;
        double usualGarbage = turns.garbageBytes("small");
        report.accept(
            new Finding(subject.name + "-250M", turns.ms("big"))
                .atMost("over_25M", turns.ratio("big", "small"), 11)
                .with("state_mb", state / 1e6)
                .atMost(
                    "more_bytes_an_entry",
                    (held - state) / (subject.density * large.length),
                    ENTRY_BYTES)
                .with("garbage_bytes_25M", usualGarbage)
                .atMost(
                    "garbage_bytes", turns.garbageBytes("big"), Math.ceil(NOISE * usualGarbage)));
      }
    }
  }

  private static void settle(Codec codec, Gradients gradients) {
    for (int step = 0; step < SETTLING_STEPS; step++) {
      codec.compress(gradients.next());
    }
  }

  /** Checks that a compressor does not slow down over a long run. Its gradients shrink a thousandfold, and a quarter of them become zero early, so that the momentum decays through subnormal values. It is then timed against a fresh compressor. */
  private void steady() {
    Gradients gradients = Gradients.of("recorded", STEADY_LENGTH);
    float[] values = new float[STEADY_LENGTH];
    Tensor gradient = Tensor.wrap(values);
    for (String spec : List.of(DGC.spec, TOPK.spec, "int8", "sign")) {
      try (Codec old = open(spec, 1, values);
          Codec young = open(spec, 1, values)) {
        for (int step = 0; step < STEADY_STEPS; step++) {
          fade(gradients.next(), step, values);
          old.compress(gradient);
        }
        Turns turns =
            new Turns(301)
                .untimed(() -> fade(gradients.next(), STEADY_STEPS, values))
                .time("young", () -> young.compress(gradient))
                .untimed(() -> fade(gradients.last(), STEADY_STEPS, values))
                .time("old", () -> old.compress(gradient))
                .run(YOUNG_STEPS);
        report.accept(
            new Finding(spec.replaceAll(":.*", "") + "-10000-steps", turns.ms("old"))
                .atMost("over_young", turns.ratio("old", "young"), NOISE));
      }
    }
  }

  /** Measures every codec's garbage in the same JVM, since how the JIT compiles a loop can depend on what ran before. A vector loop that allocates produces several bytes per element. */
  private void garbage() {
    Gradients gradients = Gradients.of("recorded", STEADY_LENGTH);
    float[] output = new float[STEADY_LENGTH];
    for (String text : Suite.specs()) {
      String spec = text.replace(';', ',');
      try (Codec codec = open(spec, 1, output)) {
        Turns turns =
            new Turns(11)
                .time("compress", () -> codec.compress(gradients.next()))
                .time("decompress", codec::decompress)
                .run(YOUNG_STEPS);
        double bytes = turns.garbageBytes("compress") + turns.garbageBytes("decompress");
        report.accept(
            new Finding("garbage-" + spec, turns.ms("compress"))
                .atMost("garbage_bytes", bytes, FIXED_GARBAGE_BYTES));
      }
    }
  }

  private static void fade(Tensor recorded, int step, float[] out) {
    int alive = step < YOUNG_STEPS ? out.length : out.length / 4 * 3;
    float scale = (float) Math.pow(1e-3, (double) step / STEADY_STEPS);
    recorded.read(0, out, 0, alive);
    for (int i = 0; i < alive; i++) {
      out[i] *= scale;
    }
    Arrays.fill(out, alive, out.length, 0);
  }
}
