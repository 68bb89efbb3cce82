package io.gradwire.compress.internal.codec;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SplitMix;
import io.gradwire.compress.internal.kernel.Weights;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** The step of a {@link PiecewiseCodec}. Its chunks cover the compressed parts, then the dense parts, then the statistics, and each chunk is one encoded range. */
final class RunPieces implements Pieces {
  /** Parts that use the same codec, viewed end to end, and their division into chunks. */
  record Range(PartView parts, Runs runs, Grid grid) {
    static Range of(PartView parts, Runs runs, int worldSize) {
      long bytes = runs.maxBytes(parts.length(), DataType.FLOAT32);
      return new Range(parts, runs, Grid.of(parts.length(), runs.blockLength(), bytes, worldSize));
    }
  }

  private static final int CODED = 0;
  private static final int STATISTICS = 2;

  private final PiecewiseCodec codec;
  private final Kernels kernels;
  private final Routing routing;
  private final List<Range> ranges;

  /** The first chunk of each range, followed by the total number of chunks. */
  private final int[] firsts = new int[4];

  /** How many times this attempt has merged each chunk. */
  private final int[] merges;

  private List<Tensor> inputs = List.of();
  private Turn turn = new Turn(0, 1, 1, 0);
  private @Nullable Tensor output;
  private List<Tensor> outputs = List.of();
  private long attemptStep;
  private int attemptRank;
  private Tensor sum;

  RunPieces(
      PiecewiseCodec codec,
      Kernels kernels,
      Routing routing,
      Range coded,
      Range dense,
      Range statistics) {
    this.codec = codec;
    this.kernels = kernels;
    this.routing = routing;
    ranges = List.of(coded, dense, statistics);
    for (int range = 0; range < ranges.size(); range++) {
      firsts[range + 1] = firsts[range] + ranges.get(range).grid.count();
    }
    merges = new int[count()];
    sum = kernels.allocate(0);
  }

  @Override
  public int count() {
    return firsts[ranges.size()];
  }

  private int rangeOf(int piece) {
    Objects.checkIndex(piece, count());
    int range = 0;
    while (piece >= firsts[range + 1]) {
      range++;
    }
    return range;
  }

  private Runs runs(int piece) {
    return ranges.get(rangeOf(piece)).runs;
  }

  private long length(int piece) {
    int range = rangeOf(piece);
    return ranges.get(range).grid.length(piece - firsts[range]);
  }

  private List<Tensor> views(Tensor whole) {
    return ranges.stream().map(range -> range.parts.in(whole)).toList();
  }

  private Tensor in(List<Tensor> views, int piece) {
    int range = rangeOf(piece);
    return ranges.get(range).grid.in(views.get(range), piece - firsts[range]);
  }

  private boolean hasFeedback(int piece) {
    return rangeOf(piece) == CODED && codec.feedback().isOn();
  }

  @Override
  public boolean isStatistic(int piece) {
    return rangeOf(piece) == STATISTICS;
  }

  @Override
  public Routing routing(int piece) {
    return routing;
  }

  @Override
  public int after(int piece) {
    return -1;
  }

  @Override
  public long maxBytes(int piece, long step) {
    return runs(piece).maxBytes(length(piece), DataType.FLOAT32);
  }

  @Override
  public long usualBytes(long step, DataType type) {
    return ranges.stream()
        .filter(range -> range.parts.length() > 0)
        .mapToLong(range -> range.runs.maxBytes(range.parts.length(), type))
        .sum();
  }

  @Override
  public boolean isFramed() {
    return false;
  }

  @Override
  public @Nullable Frame begin(Tensor gradient, Turn next) {
    codec.requireRoom(gradient, next);
    inputs = views(gradient);
    turn = next;
    return null;
  }

  @Override
  public void encode(int piece, PagedFrame out) {
    if (inputs.isEmpty()) {
      throw new IllegalStateException("there is no gradient to encode; begin a step first");
    }
    Tensor residual =
        hasFeedback(piece)
            ? ranges.get(CODED).grid.in(codec.feedback().residual().residual(), piece)
            : null;
    float scale = isStatistic(piece) ? 1 : turn.scale();
    runs(piece)
        .encode(
            in(inputs, piece), scale, residual, counter(turn.step(), turn.rank(), piece, 0), out);
  }

  /** A seed for stochastic rounding that differs between any two encodings in a job. */
  private static long counter(long step, int rank, int piece, int merge) {
    return SplitMix.at(SplitMix.at(SplitMix.at(step, rank), piece), merge);
  }

  @Override
  public void attempt(long step, int rank, DataType type) {
    attemptStep = step;
    attemptRank = rank;
    Arrays.fill(merges, 0);
    codec.feedback().carry().attempt();
  }

  @Override
  public void merge(
      int piece, List<? extends Frame> terms, Weights weights, float worth, PagedFrame out) {
    Runs runs = runs(piece);
    long length = length(piece);
    sum = kernels.atLeast(length, runs.blockLength(), sum);
    Tensor merged = sum.slice(0, length);
    runs.sum(runs.checked(terms, length, true), weights, merged);
    Carry carry = codec.feedback().carry();
    Tensor dropped =
        hasFeedback(piece) ? carry.open(piece, worth, kernels.maxMagnitude(merged)) : null;
    merges[piece]++;
    runs.encode(merged, 1, dropped, counter(attemptStep, attemptRank, piece, merges[piece]), out);
    if (dropped != null) {
      carry.close(piece, worth);
    }
  }

  @Override
  public void decodeAndSum(int piece, List<? extends Frame> terms, Weights weights, Tensor out) {
    // Building the views takes time for each part, so they are cached for the step.
    if (!out.equals(output)) {
      codec.check(out);
      outputs = views(out);
      output = out;
    }
    Runs runs = runs(piece);
    runs.sum(runs.checked(terms, length(piece), true), weights, in(outputs, piece));
  }

  @Override
  public void commit() {
    codec.feedback().carry().commit(codec.feedback()::residual);
    inputs = List.of();
    outputs = List.of();
    output = null;
  }
}
