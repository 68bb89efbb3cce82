package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.Span;
import io.gradwire.compress.internal.tensor.FloatBytes;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.compress.internal.tensor.Tile;
import java.util.Arrays;
import java.util.List;
import java.util.zip.CRC32C;
import org.jspecify.annotations.Nullable;

/** The kernels on the CPU. Each one splits its tensor into one slice per thread, and each slice into tiles for the inner {@link Loops}. */
final class CpuKernels implements Kernels {

  /** The update and the top-k search alternate after this many elements. The search reads no new memory, so if it ran for a whole tile the processor would stop prefetching. */
  private static final int STRIP = 256;

  /** The minimum number of sparse entries per thread. Each of them is a cache miss. */
  private static final int LEAST_ENTRIES = 1 << 13;

  private final Loops loops;
  private final Crew crew;
  private final CpuProducts products;
  private final CpuCoding coding;
  private final CpuRebasing rebasing;
  private final Scratch[] scratches;
  private final TopK merged = new TopK();

  /** One thread's buffers. */
  private static final class Scratch {
    final Tile input = new Tile();
    final Tile velocity = new Tile();
    final Tile output = new Tile();
    final float[] sum = new float[Tile.SIZE];
    final TopK top = new TopK();
    int maxKey;
  }

  private interface Share {
    void run(Scratch scratch, long from, long to);
  }

  private interface TileStep {
    void run(Scratch scratch, long at, int count);
  }

  CpuKernels(Loops loops, int threads) {
    this.loops = loops;
    crew = new Crew(threads);
    products = new CpuProducts(loops, crew, threads);
    coding = new CpuCoding(loops, crew, threads);
    rebasing = new CpuRebasing(loops, crew, threads);
    scratches = new Scratch[threads];
    Arrays.setAll(scratches, i -> new Scratch());
  }

  /** Runs work on the slices of a range, and returns the number of slices. */
  private int split(long length, Share work) {
    return crew.split(
        length,
        (share, from, to) -> {
          Scratch scratch = scratches[share];
          work.run(scratch, from, to);
          scratch.input.release();
          scratch.velocity.release();
          scratch.output.release();
        });
  }

  private static void tiles(Scratch scratch, long from, long to, TileStep step) {
    for (long at = from; at < to; at += Tile.SIZE) {
      step.run(scratch, at, (int) Math.min(Tile.SIZE, to - at));
    }
  }

  private void eachTile(long length, TileStep step) {
    split(length, (scratch, from, to) -> tiles(scratch, from, to, step));
  }

  @Override
  public Tensor allocate(long length) {
    return SegmentedTensor.zeros(length);
  }

  @Override
  public float maxMagnitude(Tensor x) {
    for (Scratch scratch : scratches) {
      scratch.maxKey = 0;
    }
    eachTile(
        x.length(),
        (s, at, n) -> {
          s.input.load(x, at, n);
          s.maxKey = Math.max(s.maxKey, loops.maxKey(s.input.array(), s.input.offset(), n));
        });
    return largest(scratches.length);
  }

  private float largest(int shares) {
    int max = 0;
    for (int share = 0; share < shares; share++) {
      max = Math.max(max, scratches[share].maxKey);
    }
    return Float.intBitsToFloat(max);
  }

  @Override
  public double sumOfSquares(Tensor x) {
    double[] blocks = new double[(int) (x.length() / SQUARE_BLOCK) + 1];
    eachTile(
        x.length(),
        (s, at, n) -> {
          x.read(at, s.sum, 0, n);
          Arrays.fill(s.sum, n, Tile.SIZE, 0);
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
    for (int i = 0; i < Tile.SIZE; i += SQUARE_GROUP) {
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
    FloatBytes.feed(x, checksum::update);
    return checksum.getValue();
  }

  @Override
  public void accumulateAndSelect(
      Tensor gradient,
      Recurrence recurrence,
      @Nullable Tensor u,
      Tensor v,
      int k,
      float floor,
      Selection out) {
    search(
        v,
        k,
        floor,
        out,
        (s, at, n) -> {
          s.input.load(gradient, at, n);
          s.output.load(v, at, n);
          if (u != null) {
            s.velocity.load(u, at, n);
          }
          for (int i = 0; i < n; i += STRIP) {
            accumulateStrip(s, recurrence, u != null, i, Math.min(STRIP, n - i), at);
          }
          s.output.store(v, at, n);
          if (u != null) {
            s.velocity.store(u, at, n);
          }
        });
  }

  private void accumulateStrip(
      Scratch s, Recurrence recurrence, boolean withMomentum, int from, int n, long tileAt) {
    float[] g = s.input.array();
    float[] v = s.output.array();
    int gAt = s.input.offset() + from;
    int vAt = s.output.offset() + from;
    if (withMomentum) {
      loops.accumulate(
          g, gAt, recurrence, s.velocity.array(), s.velocity.offset() + from, v, vAt, n);
    } else {
      loops.addScaled(g, gAt, recurrence.scale(), v, vAt, n);
    }
    loops.offer(v, vAt, n, tileAt + from, s.top);
  }

  @Override
  public void select(Tensor v, int k, float floor, Selection out) {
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

  /** Runs a step that offers each tile of v to its thread's top-k selector, and then merges the threads' results. */
  private void search(Tensor v, int k, float floor, Selection out, TileStep step) {
    int shares =
        split(
            v.length(),
            (s, from, to) -> {
              s.top.reset(k, floor, to - from);
              tiles(s, from, to, step);
              s.top.finish();
            });
    Selection best = shares == 1 ? scratches[0].top.finish() : merge(shares, k, v.length());
    out.reset(k);
    for (int i = 0; i < best.size(); i++) {
      out.add(best.index(i), best.value(i));
    }
  }

  private Selection merge(int shares, int k, long length) {
    merged.reset(k, 0, length);
    for (int share = 0; share < shares; share++) {
      Selection found = scratches[share].top.finish();
      for (int i = 0; i < found.size(); i++) {
        merged.offer(found.index(i), found.value(i));
      }
    }
    return merged.finish();
  }

  @Override
  public float subtractAndMask(Selection sent, Tensor v, @Nullable Tensor u) {
    int shares = Math.max(1, Math.min(scratches.length, sent.size() / LEAST_ENTRIES));
    crew.run(
        shares,
        share -> {
          int from = (int) ((long) sent.size() * share / shares);
          int to = (int) ((long) sent.size() * (share + 1) / shares);
          scratches[share].maxKey = subtractAndMask(sent, from, to, v, u);
        });
    return largest(shares);
  }

  private static int subtractAndMask(
      Selection sent, int from, int to, Tensor v, @Nullable Tensor u) {
    SegmentedTensor residual = SegmentedTensor.cast(v);
    int largest = 0;
    for (int i = from; i < to; i++) {
      float left = residual.get(sent.index(i)) - sent.value(i);
      residual.set(sent.index(i), left);
      largest = Math.max(largest, Selection.key(left));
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
  public void sumSparse(List<Selection> terms, Weights weights, Tensor out) {
    split(
        out.length(),
        (scratch, from, to) -> {
          int[] next = terms.stream().mapToInt(term -> term.firstFrom(from)).toArray();
          tiles(
              scratch,
              from,
              to,
              (s, at, n) -> {
                Arrays.fill(s.sum, 0);
                for (int t = 0; t < next.length; t++) {
                  next[t] = scatter(terms.get(t), next[t], weights.coefficient(t), s.sum, at, n);
                }
                finish(s, weights.divisor(), out, at, n);
              });
        });
  }

  /** Adds an addend's entries that fall in the tile at {@code at}, and returns the next entry. */
  private static int scatter(
      Selection term, int first, float coefficient, float[] sum, long at, int n) {
    int entry = first;
    for (; entry < term.size() && term.index(entry) < at + n; entry++) {
      sum[(int) (term.index(entry) - at)] += coefficient * term.value(entry);
    }
    return entry;
  }

  @Override
  public void sum(List<Tensor> terms, Weights weights, Tensor out) {
    if (terms.size() == 2 && weights.isPair()) {
      sumPair(terms.get(0), terms.get(1), weights, out);
      return;
    }
    eachTile(
        out.length(),
        (s, at, n) -> {
          Tile term = s.input;
          term.load(terms.get(0), at, n);
          loops.scale(term.array(), term.offset(), weights.coefficient(0), s.sum, 0, n);
          for (int t = 1; t < terms.size(); t++) {
            term.load(terms.get(t), at, n);
            loops.addScaled(term.array(), term.offset(), weights.coefficient(t), s.sum, 0, n);
          }
          finish(s, weights.divisor(), out, at, n);
        });
  }

  /** Sums two addends in one pass, where the general sum takes three. */
  private void sumPair(Tensor first, Tensor second, Weights weights, Tensor out) {
    eachTile(
        out.length(),
        (s, at, n) -> {
          Tile x = s.input;
          Tile y = s.velocity;
          x.load(first, at, n);
          y.load(second, at, n);
          s.output.open(out, at, n);
          loops.pair(
              x.array(),
              x.offset(),
              y.array(),
              y.offset(),
              weights,
              s.output.array(),
              s.output.offset(),
              n);
          s.output.store(out, at, n);
        });
  }

  @Override
  public void accumulate(Tensor gradient, Recurrence recurrence, @Nullable Tensor u, Tensor v) {
    rebasing.accumulate(gradient, recurrence, u, v);
  }

  @Override
  public void rebase(
      Tensor own,
      Tensor last,
      Tensor shared,
      @Nullable Tensor residual,
      float decay,
      float keep,
      Tensor change) {
    rebasing.rebase(own, last, shared, residual, decay, keep, change);
  }

  @Override
  public void extreme(List<Tensor> terms, boolean largest, Tensor out) {
    eachTile(
        out.length(),
        (s, at, n) -> {
          terms.get(0).read(at, s.sum, 0, n);
          for (int t = 1; t < terms.size(); t++) {
            s.input.load(terms.get(t), at, n);
            loops.extreme(s.input.array(), s.input.offset(), largest, s.sum, n);
          }
          finish(s, 1, out, at, n);
        });
  }

  private void finish(Scratch s, float divisor, Tensor out, long at, int n) {
    s.output.open(out, at, n);
    loops.finish(s.sum, 0, divisor, s.output.array(), s.output.offset(), n);
    s.output.store(out, at, n);
  }

  @Override
  public void quantize(
      Tensor x, float scale, @Nullable Tensor residual, Quantizer quantizer, long seed, Span out) {
    coding.quantize(x, scale, residual, quantizer, seed, out);
  }

  @Override
  public void sumQuantized(List<Span> terms, Quantizer quantizer, Weights weights, Tensor out) {
    coding.sum(terms, quantizer, weights, out);
  }

  @Override
  public boolean isFinite(Span run, Quantizer quantizer, long length) {
    return coding.isFinite(run, quantizer, length);
  }

  @Override
  public void encodeDelta(Tensor x, @Nullable Tensor base, DeltaCode code, Span out) {
    coding.encodeDelta(x, base, code, out);
  }

  @Override
  public void decodeDelta(Span run, DeltaCode code, boolean adds, Tensor out) {
    coding.decodeDelta(run, code, adds, out);
  }

  @Override
  public void multiply(Matrix m, float[] right, float[] left) {
    products.multiply(m, right, left);
  }

  @Override
  public void multiplyTransposed(Matrix m, float[] left, float[] right) {
    products.multiplyTransposed(m, left, right);
  }

  @Override
  public void outerProduct(float[] left, float[] right, boolean subtract, Matrix m) {
    products.outerProduct(left, right, subtract, m);
  }

  @Override
  public void gather(Tensor range, Stripes stripes, Tensor share) {
    eachTile(
        share.length(),
        (s, at, n) -> {
          s.output.open(share, at, n);
          stripes.eachRun(
              at,
              n,
              (index, from, count) ->
                  range.read(index, s.output.array(), s.output.offset() + from, count));
          s.output.store(share, at, n);
        });
  }

  @Override
  public void scatter(Tensor share, Stripes stripes, Tensor range) {
    eachTile(
        share.length(),
        (s, at, n) -> {
          s.input.load(share, at, n);
          stripes.eachRun(
              at,
              n,
              (index, from, count) ->
                  range.write(index, s.input.array(), s.input.offset() + from, count));
        });
  }

  @Override
  public void saturate(Tensor x, float limit) {
    if (!(maxMagnitude(x) <= limit)) {
      eachTile(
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
    eachTile(
        to.length(),
        (s, at, n) -> {
          if (s.output.open(to, at, n)) {
            from.read(at, s.output.array(), s.output.offset(), n);
          } else {
            s.input.load(from, at, n);
            to.write(at, s.input.array(), s.input.offset(), n);
          }
        });
  }

  @Override
  public void clear(Tensor x) {
    sumSparse(List.of(), Weights.sum(0, 1), x);
  }

  @Override
  public void close() {
    crew.close();
  }
}
