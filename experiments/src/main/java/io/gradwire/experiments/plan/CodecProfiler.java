package io.gradwire.experiments.plan;

import io.gradwire.Communicator;
import io.gradwire.GradientReducer;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.KernelTestCases;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.RebaseOperands;
import io.gradwire.compress.internal.kernel.RebaseRule;
import io.gradwire.experiments.report.TimingStatistics;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.transport.internal.netty.ChannelProvider;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.IntFunction;
import java.util.function.ToDoubleFunction;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * Times the real reducers and kernels for {@link StepCostModel}, on a sample tensor in a group of
 * one worker.
 */
public final class CodecProfiler implements AutoCloseable {

  /**
   * A matrix of this side is larger than most caches, so times for larger models scale linearly.
   */
  private static final int MAX_SIDE = 2048;

  private static final int JIT_SIDE = 128;
  private static final int JIT_PASSES = 150;

  /** Top-k needs a few steps to find its threshold. */
  private static final int SETTLING_PASSES = 6;

  private static final int TIMED_PASSES = 5;

  /**
   * Each pass reads the noise at a different offset, because repeating one gradient would make
   * top-k selection unrealistic.
   */
  private static final int SHIFT = 64;

  /**
   * A codec's cost for each element.
   *
   * @param bytes the bytes in one worker's frame
   */
  record CodecCost(double bytes, double encodeNs, double decodeNs) {}

  private final Communicator world;
  private final Kernels kernels;
  private final int side;
  private final Tensor noise;
  private final Tensor gradient;
  private final Map<Compression, CodecCost> cache = new HashMap<>();
  private final double copyNs;

  /** The sample is one square matrix, so PowerSGD's forecast assumes that shape too. */
  public CodecProfiler(long parameters) {
    side = (int) Math.max(1, Math.min(MAX_SIDE, Math.sqrt((double) parameters)));
    Map<String, String> variables = new HashMap<>(System.getenv());
    variables.keySet().retainAll(Set.of("GRADWIRE_KERNELS", "GRADWIRE_THREADS"));
    WorkerSettings settings =
        WorkerSettings.read(variables, Map.of(SettingKey.RANK, "0", SettingKey.WORLD_SIZE, "1"));
    world = GroupCommunicator.join(settings, ChannelProvider.tcp());
    kernels = settings.kernels().open();
    noise = KernelTestCases.gaussian(kernels.allocate((long) side * side + SHIFT * JIT_PASSES), 1);
    // Use direct memory, because frameworks keep their arrays off the heap.
    gradient =
        Tensor.wrap(
            ByteBuffer.allocateDirect(side * side * Float.BYTES).order(ByteOrder.LITTLE_ENDIAN),
            DataType.FLOAT32);
    copyNs = time(length -> () -> kernels.copy(noise.slice(0, length), gradient.slice(0, length)));
  }

  /** The time to copy one element. */
  double copyNs() {
    return copyNs;
  }

  private double time(IntFunction<Runnable> passOfLength) {
    int small = Math.min(side, JIT_SIDE);
    Runnable warming = passOfLength.apply(small * small);
    IntStream.range(0, JIT_PASSES).forEach(pass -> warming.run());
    Runnable pass = passOfLength.apply(side * side);
    IntStream.range(0, SETTLING_PASSES).forEach(settling -> pass.run());
    double[] times = new double[TIMED_PASSES];
    Arrays.setAll(times, timed -> TimingStatistics.millisOf(pass));
    return TimingStatistics.median(times) * 1e6 / gradient.length();
  }

  /** The time for each element of the pass over the weights in an exchange of local updates. */
  double rebaseNs() {
    Tensor[] buffers =
        Stream.generate(() -> kernels.allocate(gradient.length())).limit(3).toArray(Tensor[]::new);
    return time(
        n -> {
          RebaseOperands operands =
              new RebaseOperands(
                  gradient.slice(0, n),
                  buffers[0].slice(0, n),
                  buffers[1].slice(0, n),
                  buffers[2].slice(0, n),
                  null,
                  null);
          return () -> kernels.rebase(operands, new RebaseRule(1, 1, 0));
        });
  }

  CodecCost measure(Compression compression) {
    return cache.computeIfAbsent(
        compression,
        spec -> {
          runRounds(spec, Math.min(side, JIT_SIDE), JIT_PASSES);
          List<Round> timed =
              runRounds(spec, side, SETTLING_PASSES + TIMED_PASSES)
                  .subList(SETTLING_PASSES, SETTLING_PASSES + TIMED_PASSES);
          ToDoubleFunction<ToDoubleFunction<Round>> perElement =
              metric ->
                  TimingStatistics.median(timed.stream().mapToDouble(metric).toArray())
                      / gradient.length();
          return new CodecCost(
              perElement.applyAsDouble(round -> (double) round.frameBytes()),
              perElement.applyAsDouble(round -> (double) round.encodeTime().toNanos()),
              perElement.applyAsDouble(round -> (double) round.decodeTime().toNanos()));
        });
  }

  private List<Round> runRounds(Compression spec, int rows, int count) {
    Tensor sample = gradient.slice(0, (long) rows * rows);
    List<Round> rounds = new ArrayList<>();
    try (GradientReducer reducer =
        world.reducer("probe", Layout.builder().add("matrix", rows, rows).build(), spec)) {
      for (int pass = 0; pass < count; pass++) {
        kernels.copy(noise.slice((long) SHIFT * pass, sample.length()), sample);
        rounds.add(reducer.reduce(sample));
      }
    }
    return rounds;
  }

  @Override
  public void close() {
    world.close();
    kernels.close();
  }
}
