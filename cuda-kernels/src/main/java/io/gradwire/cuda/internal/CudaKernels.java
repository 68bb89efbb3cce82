package io.gradwire.cuda.internal;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.Span;
import io.gradwire.compress.internal.kernel.DeltaCode;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Matrix;
import io.gradwire.compress.internal.kernel.Quantizer;
import io.gradwire.compress.internal.kernel.Recurrence;
import io.gradwire.compress.internal.kernel.Selection;
import io.gradwire.compress.internal.kernel.Stripes;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.compress.internal.tensor.Tile;
import java.util.List;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The CUDA backend of {@link Kernels}, on one GPU. A pass over an empty tensor launches nothing. */
final class CudaKernels implements Kernels {
  /** The elements that a thread block processes at a time: four per thread here, and one tile per warp in the next constant. */
  static final int QUADS = 4 * Program.THREADS;

  static final int WARP_TILES = 32 * Program.THREADS;

  /** An elementwise pass copies about this many elements to the device at once, which bounds its scratch memory. */
  private static final int STAGED_ELEMENTS = 1 << 23;

  private static final int SQUARE_TILES_AT_ONCE = 16;
  private static final int TERM_BYTES = View.BYTES + Long.BYTES;

  private final Workspace space;
  private final CudaSelection selection;
  private final CudaCoding coding;
  private final CudaProducts products;

  CudaKernels(Workspace space) {
    this.space = space;
    selection = new CudaSelection(space);
    coding = new CudaCoding(space);
    products = new CudaProducts(space);
  }

  private void over(Tensor tensor, Consumer<Pass> work) {
    if (tensor.length() > 0) {
      space.run(work);
    }
  }

  @Override
  public Tensor allocate(long length) {
    return length == 0 ? SegmentedTensor.zeros(0) : space.allocate(length);
  }

  @Override
  public float maxMagnitude(Tensor x) {
    if (x.length() == 0) {
      return 0;
    }
    return space.compute(
        pass -> {
          long key = pass.zeros(Integer.BYTES);
          pass.launch("largestKey", x.length(), WARP_TILES, pass.reading(x), key);
          return Float.intBitsToFloat(pass.wordAt(key));
        });
  }

  @Override
  public double sumOfSquares(Tensor x) {
    long tiles = (x.length() + Tile.SIZE - 1) / Tile.SIZE;
    long blocks = (x.length() + SQUARE_BLOCK - 1) / SQUARE_BLOCK;
    double[] total = new double[1];
    over(
        x,
        pass -> {
          long tileSums = pass.scratch(tiles * Double.BYTES);
          long blockSums = pass.scratch(blocks * Double.BYTES);
          pass.launch(
              "squaresOfTiles", tiles, SQUARE_TILES_AT_ONCE, pass.reading(x), tiles, tileSums);
          pass.launch("squaresOfBlocks", blocks, Program.THREADS, tileSums, tiles, blockSums);
          pass.conveyor()
              .download(
                  blockSums,
                  blocks,
                  Double.BYTES,
                  (bytes, first, count) -> {
                    while (bytes.hasRemaining()) {
                      total[0] += bytes.getDouble();
                    }
                  });
        });
    return total[0];
  }

  @Override
  public long crc32c(Tensor x) {
    if (x.length() == 0) {
      return 0;
    }
    return space.compute(
        pass -> {
          long register = pass.zeros(Integer.BYTES);
          pass.launch("crc32c", x.length(), QUADS, pass.reading(x), register);
          return Integer.toUnsignedLong(~pass.wordAt(register));
        });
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
    out.reset(k);
    over(v, pass -> selection.accumulateAndSelect(pass, gradient, recurrence, u, v, k, floor, out));
  }

  @Override
  public void select(Tensor v, int k, float floor, Selection out) {
    out.reset(k);
    over(v, pass -> selection.select(pass, v, k, floor, out));
  }

  @Override
  public float subtractAndMask(Selection sent, Tensor v, @Nullable Tensor u) {
    return sent.size() == 0
        ? 0
        : space.compute(pass -> selection.subtractAndMask(pass, sent, v, u));
  }

  @Override
  public void sumSparse(List<Selection> terms, Weights weights, Tensor out) {
    over(out, pass -> SparseTerms.sum(pass, terms, weights, out));
  }

  /** A pass in which each output element depends only on the input elements at the same index. */
  private interface Elementwise {
    void run(Pass pass, List<View> inputs, View out);
  }

  private void elementwise(List<Tensor> inputs, Tensor out, Elementwise work) {
    long foreign =
        Stream.concat(inputs.stream(), Stream.of(out)).filter(tensor -> !isHere(tensor)).count();
    long most =
        foreign == 0 ? out.length() : Math.max(WARP_TILES, STAGED_ELEMENTS / foreign & -WARP_TILES);
    for (long at = 0; at < out.length(); at += most) {
      long start = at;
      long length = Math.min(most, out.length() - at);
      space.run(
          pass ->
              work.run(
                  pass,
                  inputs.stream().map(input -> pass.reading(input.slice(start, length))).toList(),
                  pass.writing(out.slice(start, length))));
    }
  }

  private static long terms(Pass pass, List<View> views, Weights weights) {
    return pass.table(
        IntStream.range(0, views.size()).boxed().toList(),
        TERM_BYTES,
        (term, bytes) -> views.get(term).put(bytes).putFloat(weights.coefficient(term)).putInt(0));
  }

  @Override
  public void sum(List<Tensor> terms, Weights weights, Tensor out) {
    elementwise(
        terms,
        out,
        (pass, views, to) ->
            pass.launch(
                "sumDense",
                to.length(),
                QUADS,
                terms(pass, views, weights),
                views.size(),
                weights.divisor(),
                to));
  }

  @Override
  public void accumulate(Tensor gradient, Recurrence recurrence, @Nullable Tensor u, Tensor v) {
    over(
        v,
        pass ->
            pass.launch(
                "accumulate",
                v.length(),
                QUADS,
                pass.reading(gradient),
                recurrence.scale(),
                recurrence.momentum(),
                recurrence.nesterov(),
                pass.updating(u),
                pass.updating(v)));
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
    over(
        own,
        pass ->
            pass.launch(
                "rebase",
                own.length(),
                QUADS,
                pass.updating(own),
                pass.updating(last),
                pass.reading(shared),
                pass.updating(residual),
                decay,
                keep,
                pass.writing(change)));
  }

  @Override
  public void extreme(List<Tensor> terms, boolean largest, Tensor out) {
    Weights unused = Weights.sum(terms.size(), 1);
    elementwise(
        terms,
        out,
        (pass, views, to) ->
            pass.launch(
                "extreme",
                to.length(),
                QUADS,
                terms(pass, views, unused),
                views.size(),
                largest,
                to));
  }

  /** A copy between the host and contiguous device memory of the same type needs no scratch memory. */
  @Override
  public void copy(Tensor from, Tensor to) {
    boolean alike = from.dataType() == to.dataType();
    if (alike && isOnePieceHere(to) && !isHere(from)) {
      space.run(pass -> pass.upload(from, pass.writing(to).address()));
    } else if (alike && isOnePieceHere(from) && !isHere(to)) {
      space.run(pass -> pass.download(pass.reading(from).address(), to));
    } else {
      copyThroughViews(from, to);
    }
  }

  private boolean isHere(Tensor tensor) {
    return SegmentedTensor.cast(tensor).device() == space.gpu.index;
  }

  private boolean isOnePieceHere(Tensor tensor) {
    return isHere(tensor) && SegmentedTensor.cast(tensor).extents().size() == 1;
  }

  private void copyThroughViews(Tensor from, Tensor to) {
    elementwise(
        List.of(from),
        to,
        (pass, views, target) -> {
          View source = views.get(0);
          if (source.runs() > 1 || target.runs() > 1 || source.type() != target.type()) {
            pass.launch("convert", target.length(), QUADS, source, target);
          } else if (source.address() != target.address()) {
            pass.conveyor()
                .copy(source.address(), target.address(), target.length() * target.type().bytes());
          }
        });
  }

  @Override
  public void clear(Tensor x) {
    sumSparse(List.of(), Weights.sum(0, 1), x);
  }

  @Override
  public void saturate(Tensor x, float limit) {
    over(x, pass -> pass.launch("saturateAll", x.length(), WARP_TILES, pass.updating(x), limit));
  }

  @Override
  public void gather(Tensor range, Stripes stripes, Tensor share) {
    over(share, pass -> move(pass, pass.reading(range), stripes, true, pass.writing(share)));
  }

  @Override
  public void scatter(Tensor share, Stripes stripes, Tensor range) {
    over(share, pass -> move(pass, pass.updating(range), stripes, false, pass.reading(share)));
  }

  private static void move(Pass pass, View range, Stripes stripes, boolean gathers, View share) {
    pass.launch(
        "moveStripes",
        share.length(),
        QUADS,
        range,
        stripes.width(),
        stripes.ways(),
        stripes.way(),
        gathers,
        share);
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
  public void encodeDelta(Tensor x, @Nullable Tensor base, DeltaCode code, Span out) {
    coding.encodeDelta(x, base, code, out);
  }

  @Override
  public void decodeDelta(Span run, DeltaCode code, boolean adds, Tensor out) {
    coding.decodeDelta(run, code, adds, out);
  }

  /** The encoded bytes are on the host, so checking them there avoids a transfer. */
  @Override
  public boolean isFinite(Span run, Quantizer quantizer, long length) {
    return space.host.isFinite(run, quantizer, length);
  }

  @Override
  public void multiply(Matrix m, float[] right, float[] left) {
    over(m.elements(), pass -> products.multiply(pass, m, right, left));
  }

  @Override
  public void multiplyTransposed(Matrix m, float[] left, float[] right) {
    over(m.elements(), pass -> products.multiplyTransposed(pass, m, left, right));
  }

  @Override
  public void outerProduct(float[] left, float[] right, boolean subtract, Matrix m) {
    over(m.elements(), pass -> products.outerProduct(pass, left, right, subtract, m));
  }

  @Override
  public void close() {
    space.close();
  }
}
