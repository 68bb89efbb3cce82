package io.gradwire.testkit.internal;

import java.util.List;
import java.util.SplittableRandom;

/**
 * What a job's workers call.
 *
 * @param spec the reducer's compression, or the local updates that it serves
 * @param sumsEvery every this many rounds is a single call that yields a sum, and the others are
 *     the reducer's
 * @param sumSpec that call's compression, which is lossless
 * @param sites how many sites the ranks are dealt to, or 0
 * @param notes whether and how workers send tensors round a {@link Ring}
 */
record Workload(
    String spec, int sumsEvery, Sum sum, String sumSpec, int sumLength, int sites, Notes notes) {
  /** Where a note's receive stands to its send. */
  enum Notes {
    BETWEEN_ROUNDS,
    STRADDLING,
    NONE
  }

  /** The calls from which a worker can get the sum of all inputs. */
  enum Sum {
    ALL_REDUCE,
    REDUCE_SCATTER,
    ALL_GATHER,
    ALL_TO_ALL
  }

  /** Gathered frames, frames through the dense exchange, no frames, and each kind of pieces. */
  private static final List<String> SPECS =
      List.of(
          "topk:density=0.008,bits=32",
          "local:density=0.008,bits=32",
          "topk:density=0.008,bits=32,warmup=5",
          "none",
          "topk:density=0.008,bits=32,exchange=owners",
          "local:density=0.008,bits=32,momentum=0.5,exchange=owners",
          "int2:block=64,exchange=owners",
          "powersgd:rank=1");

  /** Long enough for five members to survey their links, whose chance delays make them differ. */
  private static final int SURVEYED_LENGTH = 330_000;

  static Workload draw(SplittableRandom random) {
    String spec = SPECS.get(random.nextInt(SPECS.size()));
    int sumsEvery = random.nextBoolean() ? 2 + random.nextInt(3) : Integer.MAX_VALUE;
    Sum sum = Sum.values()[Math.max(0, random.nextInt(-1, Sum.values().length))];
    boolean dense = random.nextInt(3) > 0;
    int sumLength =
        switch (random.nextInt(40)) {
          // This one goes through the owners of its ranges, in several chunks.
          case 0 -> 50_000;
          case 1 -> dense && sum == Sum.ALL_REDUCE && sumsEvery == 2 ? SURVEYED_LENGTH : 16;
          default -> 16;
        };
    return new Workload(
        spec,
        sumsEvery,
        sum,
        dense ? "none" : "lz4:exchange=owners",
        sumLength,
        random.nextInt(4) == 0 ? 2 : 0,
        Notes.values()[Math.min(random.nextInt(6), Notes.values().length - 1)]);
  }

  boolean isLocal() {
    return spec.startsWith("local");
  }

  boolean hasSums() {
    return sumsEvery < Integer.MAX_VALUE;
  }

  boolean isSum(long round) {
    return round % sumsEvery == sumsEvery - 1;
  }

  String siteOf(int rank) {
    return sites == 0 ? "" : "site" + rank % sites;
  }

  /** Whether a result can hold more than was given, which a later one then takes back. */
  boolean overshoots() {
    return !spec.matches("none|topk.*|local.*");
  }

  /** Whether one worker's residual can hold a part of another's gradient. */
  boolean mingles() {
    return sites > 0 || spec.contains("owners") || overshoots();
  }
}
