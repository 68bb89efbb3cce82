package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.CpuTileRunner.Scratch;
import io.gradwire.compress.internal.kernel.CpuTileRunner.TileStep;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.compress.internal.tensor.TensorByteStream;
import io.gradwire.compress.internal.tensor.TensorTile;
import java.util.Arrays;
import java.util.List;
import java.util.zip.CRC32C;
import org.jspecify.annotations.Nullable;

/** The kernels on the CPU. Those that only some codecs need come from its interfaces. */
final class CpuKernels implements CpuQuantizationKernels, CpuMatrixKernels, CpuRebaseKernel {

  /**
   * The update and the top-k search alternate after this many elements. The search reads no new
   * memory, so if it ran for a whole tile the processor would stop prefetching.
   */
  private static final int STRIP_LENGTH = 256;

  /** The minimum number of sparse entries per thread. Each of them is a cache miss. */
  private static final int MIN_ENTRIES_PER_THREAD = 1 << 13;

  private final KernelLoops loops;
  private final CpuTileRunner runner;
  private final TopKSelector merged = new TopKSelector();

  CpuKernels(KernelLoops loops, KernelThreadPool pool) {
    this.loops = loops;
    runner = new CpuTileRunner(loops, pool);
  }

  @Override
  public CpuTileRunner runner() {
    return runner;
  }

  @Override
  public Tensor allocate(long length) {
    return SegmentedTensor.zeros(length);
  }

  @Override
  public float maxMagnitude(Tensor x) {
    for (Scratch scratch : runner.scratches) {
      scratch.maxKey = 0;
    }
    runner.forEachTile(
        x.length(),
        (s, at, n) -> {
          s.input.load(x, at, n);
          s.maxKey = Math.max(s.maxKey, loops.maxKey(s.input.array(), s.input.offset(), n));
        });
    return maxOverSlices(runner.scratches.length);
  }

  private float maxOverSlices(int sliceCount) {
    int max = 0;
    for (int slice = 0; slice < sliceCount; slice++) {
      max = Math.max(max, runner.scratches[slice].maxKey);
    }
    return Float.intBitsToFloat(max);
  }

  @Override
  public double sumOfSquares(Tensor x) {
    double[] blocks = new double[(int) (x.length() / SQUARE_BLOCK) + 1];
    runner.forEachTile(
        x.length(),
        (s, at, n) -> {
          x.read(at, s.sum, 0, n);
          Arrays.fill(s.sum, n, TensorTile.SIZE, 0);
          blocks[(int) (at / SQUARE_BLOCK)] += squares(s.sum);
        });
    double total = 0;
    for (double block : blocks) {
      total += block;
    }
    return total;
  }

  private static double squares(float[] tile) {
    double total = 0;
    for (int i = 0; i < TensorTile.SIZE; i += SQUARE_GROUP) {
      double group = 0;
      for (int lane = 0; lane < SQUARE_GROUP; lane++) {
        group += (double) tile[i + lane] * tile[i + lane];
      }
      total += group;
    }
    return total;
  }

  @Override
  public long crc32c(Tensor x) {
    CRC32C checksum = new CRC32C();
    TensorByteStream.feed(x, checksum::update);
    return checksum.getValue();
  }

  @Override
  public void accumulateAndSelect(
      Tensor gradient,
      MomentumUpdate update,
      @Nullable Tensor u,
      Tensor v,
      int k,
      float floor,
      SparseVector out) {
    search(
        v,
        k,
        floor,
        out,
        (s, at, n) -> {
          loadForUpdate(s, gradient, u, v, at, n);
          for (int i = 0; i < n; i += STRIP_LENGTH) {
            int count = Math.min(STRIP_LENGTH, n - i);
            update(s, update, u != null, i, count);
            loops.offer(s.output.array(), s.output.offset() + i, count, at + i, s.top);
          }
          storeUpdated(s, u, v, at, n);
        });
  }

  @Override
  public void accumulate(Tensor gradient, MomentumUpdate update, @Nullable Tensor u, Tensor v) {
    runner.forEachTile(
        v.length(),
        (s, at, n) -> {
          loadForUpdate(s, gradient, u, v, at, n);
          update(s, update, u != null, 0, n);
          storeUpdated(s, u, v, at, n);
        });
  }

  private static void loadForUpdate(
      Scratch s, Tensor gradient, @Nullable Tensor u, Tensor v, long at, int n) {
    s.input.load(gradient, at, n);
    s.output.load(v, at, n);
    if (u != null) {
      s.velocity.load(u, at, n);
    }
  }

  private void update(Scratch s, MomentumUpdate update, boolean withMomentum, int from, int n) {
    float[] g = s.input.array();
    float[] v = s.output.array();
    int gAt = s.input.offset() + from;
    int vAt = s.output.offset() + from;
    if (withMomentum) {
      loops.accumulate(g, gAt, update, s.velocity.array(), s.velocity.offset() + from, v, vAt, n);
    } else {
      loops.addScaled(g, gAt, update.scale(), v, vAt, n);
    }
  }

  private static void storeUpdated(Scratch s, @Nullable Tensor u, Tensor v, long at, int n) {
    s.output.store(v, at, n);
    if (u != null) {
      s.velocity.store(u, at, n);
    }
  }

  @Override
  public void select(Tensor v, int k, float floor, SparseVector out) {
    search(
        v,
        k,
        floor,
        out,
        (s, at, n) -> {
          s.input.load(v, at, n);
          loops.offer(s.input.array(), s.input.offset(), n, at, s.top);
        });
  }

  /**
   * Runs a step that offers each tile of v to its thread's top-k selector, and then merges the
   * threads' results.
   */
  private void search(Tensor v, int k, float floor, SparseVector out, TileStep step) {
    int sliceCount =
        runner.split(
            v.length(),
            (s, from, to) -> {
              s.top.reset(k, floor, to - from);
              CpuTileRunner.forTilesIn(s, from, to, step);
              s.top.finish();
            });
    SparseVector best =
        sliceCount == 1 ? runner.scratches[0].top.finish() : merge(sliceCount, k, v.length());
    out.reset(k);
    for (int i = 0; i < best.size(); i++) {
      out.add(best.index(i), best.value(i));
    }
  }

  private SparseVector merge(int sliceCount, int k, long length) {
    merged.reset(k, 0, length);
    for (int slice = 0; slice < sliceCount; slice++) {
      SparseVector found = runner.scratches[slice].top.finish();
      for (int i = 0; i < found.size(); i++) {
        merged.offer(found.index(i), found.value(i));
      }
    }
    return merged.finish();
  }

  @Override
  public float subtractAndMask(SparseVector sent, Tensor v, @Nullable Tensor u) {
    return maxOverSlices(
        runner.split(
            sent.size(),
            1,
            sent.size() / MIN_ENTRIES_PER_THREAD,
            (s, from, to) -> s.maxKey = subtractAndMask(sent, (int) from, (int) to, v, u)));
  }

  private static int subtractAndMask(
      SparseVector sent, int from, int to, Tensor v, @Nullable Tensor u) {
    SegmentedTensor residual = SegmentedTensor.cast(v);
    int largest = 0;
    for (int i = from; i < to; i++) {
      float remaining = residual.get(sent.index(i)) - sent.value(i);
      residual.set(sent.index(i), remaining);
      largest = Math.max(largest, SparseVector.magnitudeKey(remaining));
    }
    if (u != null) {
      SegmentedTensor velocity = SegmentedTensor.cast(u);
      for (int i = from; i < to; i++) {
        velocity.set(sent.index(i), 0);
      }
    }
    return largest;
  }

  @Override
  public void sumSparse(List<SparseVector> addends, SumCoefficients coefficients, Tensor out) {
    runner.split(
        out.length(),
        (scratch, from, to) -> {
          int[] next = addends.stream().mapToInt(addend -> addend.firstEntryFrom(from)).toArray();
          CpuTileRunner.forTilesIn(
              scratch,
              from,
              to,
              (s, at, n) -> {
                Arrays.fill(s.sum, 0);
                for (int t = 0; t < next.length; t++) {
                  next[t] =
                      scatter(addends.get(t), next[t], coefficients.coefficient(t), s.sum, at, n);
                }
                finish(s, coefficients.divisor(), out, at, n);
              });
        });
  }

  /** Adds an addend's entries that fall in the tile at {@code at}, and returns the next entry. */
  private static int scatter(
      SparseVector addend, int first, float coefficient, float[] sum, long at, int n) {
    int entry = first;
    for (; entry < addend.size() && addend.index(entry) < at + n; entry++) {
      sum[(int) (addend.index(entry) - at)] += coefficient * addend.value(entry);
    }
    return entry;
  }

  @Override
  public void sum(List<Tensor> addends, SumCoefficients coefficients, Tensor out) {
    if (addends.size() == 2 && coefficients.isPair()) {
      sumPair(addends.get(0), addends.get(1), coefficients, out);
      return;
    }
    runner.forEachTile(
        out.length(),
        (s, at, n) -> {
          TensorTile addend = s.input;
          addend.load(addends.get(0), at, n);
          loops.scale(addend.array(), addend.offset(), coefficients.coefficient(0), s.sum, 0, n);
          for (int t = 1; t < addends.size(); t++) {
            addend.load(addends.get(t), at, n);
            loops.addScaled(
                addend.array(), addend.offset(), coefficients.coefficient(t), s.sum, 0, n);
          }
          finish(s, coefficients.divisor(), out, at, n);
        });
  }

  /** Sums two addends in one pass, where the general sum takes three. */
  private void sumPair(Tensor first, Tensor second, SumCoefficients coefficients, Tensor out) {
    runner.forEachTile(
        out.length(),
        (s, at, n) -> {
          TensorTile x = s.input;
          TensorTile y = s.velocity;
          x.load(first, at, n);
          y.load(second, at, n);
          s.output.openForWrite(out, at, n);
          loops.pair(
              x.array(),
              x.offset(),
              y.array(),
              y.offset(),
              coefficients,
              s.output.array(),
              s.output.offset(),
              n);
          s.output.store(out, at, n);
        });
  }

  @Override
  public void maxOrMin(List<Tensor> addends, boolean largest, Tensor out) {
    runner.forEachTile(
        out.length(),
        (s, at, n) -> {
          addends.get(0).read(at, s.sum, 0, n);
          for (int t = 1; t < addends.size(); t++) {
            s.input.load(addends.get(t), at, n);
            loops.maxOrMin(s.input.array(), s.input.offset(), largest, s.sum, n);
          }
          finish(s, 1, out, at, n);
        });
  }

  private void finish(Scratch s, float divisor, Tensor out, long at, int n) {
    s.output.openForWrite(out, at, n);
    loops.finish(s.sum, 0, divisor, s.output.array(), s.output.offset(), n);
    s.output.store(out, at, n);
  }

  @Override
  public void gather(Tensor range, StridedPartition partition, Tensor slice) {
    runner.forEachTile(
        slice.length(),
        (s, at, n) -> {
          s.output.openForWrite(slice, at, n);
          partition.forEachStripe(
              at,
              n,
              (index, from, count) ->
                  range.read(index, s.output.array(), s.output.offset() + from, count));
          s.output.store(slice, at, n);
        });
  }

  @Override
  public void scatter(Tensor slice, StridedPartition partition, Tensor range) {
    runner.forEachTile(
        slice.length(),
        (s, at, n) -> {
          s.input.load(slice, at, n);
          partition.forEachStripe(
              at,
              n,
              (index, from, count) ->
                  range.write(index, s.input.array(), s.input.offset() + from, count));
        });
  }

  @Override
  public void saturate(Tensor x, float limit) {
    if (!(maxMagnitude(x) <= limit)) {
      runner.forEachTile(
          x.length(),
          (s, at, n) -> {
            x.read(at, s.sum, 0, n);
            ScalarLoops.clamp(s.sum, 0, n, limit);
            x.write(at, s.sum, 0, n);
          });
    }
  }

  @Override
  public void copy(Tensor from, Tensor to) {
    runner.forEachTile(
        to.length(),
        (s, at, n) -> {
          if (s.output.openForWrite(to, at, n)) {
            from.read(at, s.output.array(), s.output.offset(), n);
          } else {
            s.input.load(from, at, n);
            to.write(at, s.input.array(), s.input.offset(), n);
          }
        });
  }

  @Override
  public void close() {
    runner.pool.endThreads();
  }
}
