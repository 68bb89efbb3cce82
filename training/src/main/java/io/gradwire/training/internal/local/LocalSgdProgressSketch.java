package io.gradwire.training.internal.local;

import io.gradwire.compress.Tensor;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.SortedMap;
import java.util.SplittableRandom;

/**
 * A summary of a worker's unsent progress. The workers exchange these before a flush, so that all
 * make the same decision on what the shared weights become.
 *
 * <p>That is usually the mean of the workers' weights. But networks that have learned the same
 * thing along different paths can have a mean that is worse than each of them. So if the workers
 * are far apart and their progress still points the same way, all adopt one worker's weights.
 *
 * @param examples the worker's examples since the last flush
 * @param weightSquares the squared norm of its weights
 * @param buckets a count sketch of its progress, which preserves inner products to about 3%
 */
@SuppressWarnings("ArrayRecordComponent") // Never compared or changed.
public record LocalSgdProgressSketch(double examples, double weightSquares, float[] buckets) {

  private static final int BUCKETS = 1024;
  private static final int TILE = 64 * BUCKETS;

  /** Workers within this share of their weights' norm from their mean are near each other. */
  private static final double NEAR = 0.05;

  /** Progress with at least this mean cosine between workers points the same way. */
  private static final double ALIGNED = 0.25;

  /** From this cosine on, the workers have taken the same path. */
  private static final double SAME_PATH = 0.9;

  /** A worker with nothing to add. */
  public static final LocalSgdProgressSketch NONE = new LocalSgdProgressSketch(0, 0, new float[0]);

  static LocalSgdProgressSketch of(double examples, double weightSquares, Tensor progress) {
    float[] buckets = new float[(int) Math.min(BUCKETS, progress.length())];
    float[] tile = new float[(int) Math.min(TILE, progress.length())];
    SplittableRandom signs = new SplittableRandom(0);
    long bits = 0;
    for (long at = 0; at < progress.length(); at += TILE) {
      int count = (int) Math.min(TILE, progress.length() - at);
      progress.read(at, tile, 0, count);
      for (int i = 0; i < count; i++) {
        bits = i % Long.SIZE == 0 ? signs.nextLong() : bits >>> 1;
        buckets[i % BUCKETS] += tile[i] * (1 - 2 * (bits & 1));
      }
    }
    return new LocalSgdProgressSketch(examples, weightSquares, buckets);
  }

  public byte[] encode() {
    ByteBuffer out = ByteBuffer.allocate(2 * Double.BYTES + buckets.length * Float.BYTES);
    out.putDouble(examples).putDouble(weightSquares).asFloatBuffer().put(buckets);
    return out.array();
  }

  /** Returns {@link #NONE} unless the bytes describe finite progress over some examples. */
  public static LocalSgdProgressSketch decode(byte[] bytes) {
    ByteBuffer in = ByteBuffer.wrap(Arrays.copyOf(bytes, 2 * Double.BYTES + BUCKETS * Float.BYTES));
    LocalSgdProgressSketch sketch =
        new LocalSgdProgressSketch(in.getDouble(), in.getDouble(), new float[BUCKETS]);
    in.asFloatBuffer().get(sketch.buckets);
    return sketch.examples > 0 && Double.isFinite(sketch.examples * sketch.squaredNorm())
        ? sketch
        : NONE;
  }

  private double squaredNorm() {
    double squares = 0;
    for (float bucket : buckets) {
      squares += (double) bucket * bucket;
    }
    return squares;
  }

  /**
   * The rank whose weights all workers adopt, or empty if they take the mean.
   *
   * @param sketches the sketches of the workers that have examples, by rank
   */
  public static Optional<Integer> representative(
      SortedMap<Integer, LocalSgdProgressSketch> sketches, int leader) {
    if (!areFarButAligned(List.copyOf(sketches.values()))) {
      return Optional.empty();
    }
    // The leader is the likeliest to save the model, so prefer it unless it has seen few examples.
    double maxExamples =
        sketches.values().stream().mapToDouble(each -> each.examples).max().orElse(0);
    return sketches.entrySet().stream()
        .filter(each -> 2 * each.getValue().examples >= maxExamples)
        .map(Map.Entry::getKey)
        .min(
            Comparator.<Integer, Boolean>comparing(rank -> rank != leader)
                .thenComparing(rank -> rank));
  }

  /**
   * The variables below are sums over workers, where p is a worker's share of the examples and e
   * its progress.
   */
  private static boolean areFarButAligned(List<LocalSgdProgressSketch> all) {
    double total = all.stream().mapToDouble(each -> each.examples).sum();
    double[] mean = new double[BUCKETS]; // p·e
    double squares = 0; // p·|e|²
    double norms = 0; // p·|e|
    double diagonal = 0; // p²·|e|²
    double weights = 0;
    for (LocalSgdProgressSketch each : all) {
      double share = each.examples / total;
      for (int i = 0; i < each.buckets.length; i++) {
        mean[i] += share * each.buckets[i];
      }
      double squaredNorm = each.squaredNorm();
      squares += share * squaredNorm;
      norms += share * Math.sqrt(squaredNorm);
      diagonal += share * share * squaredNorm;
      weights += share * each.weightSquares;
    }
    double meanSquares = Arrays.stream(mean).map(value -> value * value).sum();
    boolean far = squares - meanSquares > NEAR * NEAR * weights;
    double cosine = (meanSquares - diagonal) / (norms * norms - diagonal);
    return far && cosine > ALIGNED && cosine < SAME_PATH;
  }
}
