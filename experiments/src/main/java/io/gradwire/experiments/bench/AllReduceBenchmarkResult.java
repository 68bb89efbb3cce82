package io.gradwire.experiments.bench;

import io.gradwire.Communicator;
import io.gradwire.GradientReducer;
import io.gradwire.ReduceOp;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.experiments.report.MeasurementGatherer;
import io.gradwire.experiments.report.TimingStatistics;
import io.gradwire.internal.group.GroupCommunicator;
import java.util.SplittableRandom;
import java.util.function.IntPredicate;
import java.util.stream.IntStream;

/**
 * The timing of an all-reduce of one size, with the columns of nccl-tests. Used by {@code bench
 * allreduce}.
 *
 * @param micros the median over calls of each call's mean time over the ranks
 * @param wireBytes the mean bytes that a worker sends in a call
 * @param siteBytes the part of {@code wireBytes} that goes to other sites
 * @param wrong the number of elements that differ from rank 0's or, without compression, from the
 *     exact sum
 */
record AllReduceBenchmarkResult(
    long bytes, int ranks, double micros, double wireBytes, double siteBytes, long wrong) {

  /** The tensor's size divided by the time, in GB/s. */
  double algorithmBandwidth() {
    return bytes / micros / 1e3;
  }

  /** The rate in GB/s that a dense all-reduce would need on each link to be this fast. */
  double busBandwidth() {
    return algorithmBandwidth() * 2 * (ranks - 1) / ranks;
  }

  /**
   * Times back-to-back calls, as in training, on Gaussian data seeded by rank. All members must
   * call it.
   */
  static AllReduceBenchmarkResult measure(
      Communicator world, Compression compression, int length, int warmUps, int calls) {
    float[] input = gaussian(world.rank(), length);
    float[] data = new float[length];
    Tensor tensor = Tensor.wrap(data);
    boolean exact = compression.equals(Compression.parse("none"));
    float[] micros = new float[calls];
    double sent = 0;
    double crossSiteBytes = 0;
    GroupCommunicator communicator = GroupCommunicator.of(world);
    try (GradientReducer reducer = world.reducer("bench", Layout.flat(length), compression)) {
      world.barrier();
      for (int call = -warmUps; call < calls; call++) {
        System.arraycopy(input, 0, data, 0, length);
        long crossSiteBefore = communicator.siteBytesSent();
        long startNs = System.nanoTime();
        Round round = exact ? world.allReduce(tensor, ReduceOp.SUM) : reducer.reduce(tensor);
        if (call >= 0) {
          micros[call] = (System.nanoTime() - startNs) / 1e3f;
          sent += (double) round.bytesSent();
          crossSiteBytes += (double) (communicator.siteBytesSent() - crossSiteBefore);
        }
      }
    }
    // Reduce the times first, so that one rank's check does not take the processor from another
    // rank's last call.
    double median = medianOfMeans(world, micros);
    float[] rankZeroResult = broadcastFromRankZero(world, data);
    IntPredicate differs = exact ? differsFromSum(communicator, data) : i -> false;
    long wrong =
        IntStream.range(0, length)
            .filter(differs.or(i -> Float.compare(data[i], rankZeroResult[i]) != 0))
            .count();
    double[] sums =
        MeasurementGatherer.ofCollectives(world)
            .sum(
                sent / calls / world.size(), (double) wrong, crossSiteBytes / calls / world.size());

    return new AllReduceBenchmarkResult(
        (long) Float.BYTES * length, world.size(), median, sums[0], sums[2], (long) sums[1]);
  }

  /** Replaces the times by their means over the ranks, and returns the median of those. */
  static double medianOfMeans(Communicator world, float[] times) {
    world.allReduce(Tensor.wrap(times), ReduceOp.MEAN);
    return TimingStatistics.median(
        IntStream.range(0, times.length).mapToDouble(i -> times[i]).toArray());
  }

  static float[] gaussian(int rank, int length) {
    SplittableRandom random = new SplittableRandom(rank);
    float[] values = new float[length];
    for (int i = 0; i < length; i++) {
      values[i] = (float) random.nextGaussian();
    }
    return values;
  }

  /**
   * Tests elements against the sum in rank order. With sites the order of additions differs, so one
   * rounding error for each rank is allowed.
   */
  private static IntPredicate differsFromSum(GroupCommunicator world, float[] result) {
    float[] sum = new float[result.length];
    float[] magnitude = new float[result.length];
    for (int rank = 0; rank < world.size(); rank++) {
      float[] addend = gaussian(rank, result.length);
      for (int i = 0; i < result.length; i++) {
        sum[i] += addend[i];
        magnitude[i] += Math.abs(addend[i]);
      }
    }
    int roundings = world.sites().values().stream().allMatch(String::isEmpty) ? 0 : world.size();
    return i -> !(Math.abs(result[i] - sum[i]) <= roundings * Math.ulp(magnitude[i]));
  }

  private static float[] broadcastFromRankZero(Communicator world, float[] data) {
    float[] copy = data.clone();
    world.broadcast(Tensor.wrap(copy), 0);
    return copy;
  }
}
