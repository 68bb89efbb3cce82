package io.gradwire.workloads.internal;

import io.gradwire.Communicator;
import io.gradwire.GradientReducer;
import io.gradwire.ReduceOp;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.group.Member;
import java.util.Arrays;
import java.util.SplittableRandom;
import java.util.function.IntPredicate;
import java.util.stream.IntStream;

/**
 * The time of an all-reduce of one size, with the columns of nccl-tests.
 *
 * @param micros the median call, where a call's time is its mean over the ranks
 * @param wireBytes what a worker sends in a call, as a mean
 * @param siteBytes the part of that which goes to other sites
 * @param wrong elements that differ from rank 0's or, without compression, from the exact sum
 */
public record AllReduceTiming(
    long bytes, int ranks, double micros, double wireBytes, double siteBytes, long wrong) {

  /** Bytes over time, in GB/s. */
  public double algorithmBandwidth() {
    return bytes / micros / 1e3;
  }

  /** The rate at which a dense all-reduce would have to drive each link to be this fast. */
  public double busBandwidth() {
    return algorithmBandwidth() * 2 * (ranks - 1) / ranks;
  }

  /** Times calls back to back, as in training, on Gaussian data seeded by rank. */
  public static AllReduceTiming measure(
      Communicator world, Compression compression, int length, int warmUps, int calls) {
    float[] input = gaussian(world.rank(), length);
    float[] data = new float[length];
    Tensor tensor = Tensor.wrap(data);
    boolean exact = compression.equals(Compression.parse("none"));
    float[] micros = new float[calls];
    double sent = 0;
    double crossed = 0;
    Member member = Member.of(world);
    try (GradientReducer reducer = world.reducer("bench", Layout.flat(length), compression)) {
      world.barrier();
      for (int call = -warmUps; call < calls; call++) {
        System.arraycopy(input, 0, data, 0, length);
        long crossedBefore = member.siteBytesSent();
        long startNs = System.nanoTime();
        Round round = exact ? world.allReduce(tensor, ReduceOp.SUM) : reducer.reduce(tensor);
        if (call >= 0) {
          micros[call] = (System.nanoTime() - startNs) / 1e3f;
          sent += (double) round.bytesSent();
          crossed += (double) (member.siteBytesSent() - crossedBefore);
        }
      }
    }
    // Before checking, so that a rank's check does not take the processor from another's last call.
    double median = medianOfMeans(world, micros);
    float[] leaders = leaders(world, data);
    IntPredicate misses = exact ? missesSum(member, data) : i -> false;
    long wrong =
        IntStream.range(0, length)
            .filter(misses.or(i -> Float.compare(data[i], leaders[i]) != 0))
            .count();
    double[] sums =
        Tally.sum(
            world, sent / calls / world.size(), (double) wrong, crossed / calls / world.size());

    return new AllReduceTiming(
        (long) Float.BYTES * length, world.size(), median, sums[0], sums[2], (long) sums[1]);
  }

  /** Overwrites the times with their means over the ranks, in order. */
  static double medianOfMeans(Communicator world, float[] times) {
    world.allReduce(Tensor.wrap(times), ReduceOp.MEAN);
    Arrays.sort(times);
    return (times[(times.length - 1) / 2] + times[times.length / 2]) / 2.0;
  }

  static float[] gaussian(int rank, int length) {
    SplittableRandom random = new SplittableRandom(rank);
    float[] values = new float[length];
    for (int i = 0; i < length; i++) {
      values[i] = (float) random.nextGaussian();
    }
    return values;
  }

  /** Sites add in another order than that of ranks, which may round each addition differently. */
  private static IntPredicate missesSum(Member world, float[] result) {
    float[] sum = new float[result.length];
    float[] magnitude = new float[result.length];
    for (int rank = 0; rank < world.size(); rank++) {
      float[] term = gaussian(rank, result.length);
      for (int i = 0; i < result.length; i++) {
        sum[i] += term[i];
        magnitude[i] += Math.abs(term[i]);
      }
    }
    int roundings = world.sites().values().stream().allMatch(String::isEmpty) ? 0 : world.size();
    return i -> !(Math.abs(result[i] - sum[i]) <= roundings * Math.ulp(magnitude[i]));
  }

  private static float[] leaders(Communicator world, float[] data) {
    float[] copy = data.clone();
    world.broadcast(Tensor.wrap(copy), 0);
    return copy;
  }
}
