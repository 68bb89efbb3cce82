package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.frame.PagedFrame;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.SplittableRandom;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * Sets up a call of every kernel on seeded data, for one backend. {@link KernelParityCheck} and the
 * kernel benchmark run these cases. Run them in order, because each reads what the earlier ones
 * wrote.
 */
public final class KernelTestCases {
  /**
   * One kernel call.
   *
   * @param result the bits that the last call produced
   * @param exact false for a matrix product whose order of addition a library chooses
   */
  public record KernelCase(String name, Runnable pass, Supplier<int[]> result, boolean exact) {}

  private static final int RANK = 4;
  private static final int CHUNK = 1 << 16;
  private static final SumCoefficients WEIGHTS = SumCoefficients.mean(new double[] {1, 2}, 3);

  /**
   * The magnitudes of successive stretches of edge-case data, which include zero, subnormals and
   * values beyond fp16.
   */
  private static final float[] SCALES = {1, 1, 0, 1e-42f, 1e-33f, 1e-6f, 1, 1e5f};

  private final Kernels kernels;
  private final int length;
  private final int topKCount;
  private final boolean edgeCases;
  private final Tensor x;
  private final Tensor y;
  private final Tensor u;
  private final Tensor v;
  private final Tensor out;
  private final SparseVector largest = new SparseVector();
  private final SparseVector others = new SparseVector();
  private final PagedFrame frame = new PagedFrame();
  private final List<KernelCase> cases = new ArrayList<>();
  private double scalarResult;
  private float floor;

  /**
   * Allocates a few tensors of this length.
   *
   * @param edgeCases whether the data has ties and extreme magnitudes, lies in unaligned segments,
   *     and goes through more formats; otherwise it is Gaussian and contiguous
   */
  public KernelTestCases(Kernels kernels, int length, boolean edgeCases) {
    this.kernels = kernels;
    this.length = length;
    this.edgeCases = edgeCases;
    topKCount = Math.max(1, length / (edgeCases ? 50 : 1000));
    x = filled(edgeCases ? allocateUnaligned() : kernels.allocate(length), 1, edgeCases);
    y = filled(kernels.allocate(length), 2, false);
    u = kernels.allocate(length);
    v = kernels.allocate(length);
    out = kernels.allocate(length);
    addDense();
    addSparse();
    for (Quantizer.Format format : Quantizer.Format.values()) {
      addQuantization("", new Quantizer(format, 256, false), format.hasBlocks());
    }
    addDeltas(new ActivationQuantizationFormat(2, 128));
    if (edgeCases) {
      addDeltas(new ActivationQuantizationFormat(7, 24));
      addQuantization(" at random", new Quantizer(Quantizer.Format.INT2, 40, true), false);
      addQuantization(" in long blocks", new Quantizer(Quantizer.Format.INT4, 1000, true), true);
      addHalves(DataType.FLOAT16);
      addHalves(DataType.BFLOAT16);
    }
    addLocal();
    addProducts();
  }

  public List<KernelCase> all() {
    return cases;
  }

  /** The gradient that the cases read. A benchmark may overwrite it before the first case. */
  public Tensor input() {
    return x;
  }

  private Tensor allocateUnaligned() {
    Tensor storage = kernels.allocate(length + 4L);
    int half = length / 2;
    return Tensor.concat(List.of(storage.slice(0, half), storage.slice(half + 3L, length - half)));
  }

  private Tensor hostZeros(DataType type) {
    ByteBuffer bytes = ByteBuffer.allocate(length * type.bytes());
    return Tensor.wrap(bytes.order(ByteOrder.LITTLE_ENDIAN), type);
  }

  /** Overwrites a tensor with seeded Gaussian values. */
  public static Tensor gaussian(Tensor tensor, long seed) {
    return filled(tensor, seed, false);
  }

  private static Tensor filled(Tensor tensor, long seed, boolean edgeCases) {
    SplittableRandom random = new SplittableRandom(seed);
    float[] values = new float[(int) Math.min(CHUNK, tensor.length())];
    for (long at = 0; at < tensor.length(); at += CHUNK) {
      int count = (int) Math.min(CHUNK, tensor.length() - at);
      for (int i = 0; i < count; i++) {
        float value = (float) random.nextGaussian();
        values[i] =
            edgeCases ? (float) Math.rint(4 * value) / 3 * SCALES[i / 600 % SCALES.length] : value;
      }
      tensor.write(at, values, 0, count);
    }
    return tensor;
  }

  /** Adds a case whose result is the last scalar result, and its tensors, entries or frame. */
  private void add(String name, Runnable pass, Object... outputs) {
    Supplier<int[]> result =
        () -> {
          long scalar = Double.doubleToRawLongBits(scalarResult);
          IntStream scalarBits = IntStream.of((int) scalar, (int) (scalar >>> Integer.SIZE));
          return IntStream.concat(
                  scalarBits, Stream.of(outputs).flatMapToInt(KernelTestCases::bits))
              .toArray();
        };
    cases.add(new KernelCase(name, pass, result, true));
  }

  private void addInexact(String name, Runnable pass, float[] output) {
    cases.add(new KernelCase(name, pass, () -> bits(Tensor.wrap(output)).toArray(), false));
  }

  private void addDense() {
    add("copy", () -> kernels.copy(x, out), out);
    add("finiteness", () -> scalarResult = kernels.maxMagnitude(x));
    add("norm", () -> scalarResult = kernels.sumOfSquares(x));
    add("checksum", () -> scalarResult = (double) kernels.crc32c(x));
    add("sum of 2", () -> kernels.sum(List.of(x, y), WEIGHTS, out), out);
    add("maximum of 2", () -> kernels.maxOrMin(List.of(x, y), true, out), out);
    add("saturate", () -> kernels.saturate(out, edgeCases ? 4 : Float.MAX_VALUE), out);
    StridedPartition partition = new StridedPartition(length, 61, 4, 1);
    Tensor slice = out.slice(0, partition.length());
    add("gather a quarter", () -> kernels.gather(x, partition, slice), out);
    add("scatter a quarter", () -> kernels.scatter(slice, partition, v), v);
    add("clear", () -> kernels.clear(out), out);
  }

  private void addSparse() {
    MomentumUpdate update = new MomentumUpdate(0.7f, 0.9f, edgeCases);
    add("top-k", () -> kernels.select(x, topKCount, 0, others), others);
    add(
        "momentum and top-k",
        () -> {
          // Adding the same gradient again only grows v, so the last threshold is a valid floor.
          kernels.accumulateAndSelect(x, update, u, v, topKCount, floor, largest);
          floor = Float.MAX_VALUE;
          for (int i = 0; i < largest.size(); i++) {
            floor = Math.min(floor, Math.abs(largest.value(i)));
          }
        },
        largest,
        u,
        v);
    add("mask", () -> scalarResult = kernels.subtractAndMask(others, v, u), u, v);
    add("scatter-add of 2", () -> kernels.sumSparse(List.of(largest, others), WEIGHTS, out), out);
  }

  private void addQuantization(String variant, Quantizer quantizer, boolean feedback) {
    String name = quantizer.format().name().toLowerCase(Locale.ROOT) + variant;
    FrameSlice encoded = new FrameSlice(frame, 0, quantizer.bytes(length));
    add(
        "encode " + name,
        () -> {
          frame.resizeKeepingCapacity(encoded.size());
          kernels.quantize(x, edgeCases ? 0.7f : 1, feedback ? u : null, quantizer, 5, encoded);
        },
        frame,
        u);
    add("check " + name, () -> scalarResult = kernels.isFinite(encoded, quantizer, length) ? 1 : 0);
    add(
        "decode 2 " + name,
        () -> kernels.sumQuantized(List.of(encoded, encoded), quantizer, WEIGHTS, out),
        out);
  }

  private void addDeltas(ActivationQuantizationFormat code) {
    FrameSlice encoded = new FrameSlice(frame, 0, code.bytes(length));
    add(
        "encode delta" + code.bits(),
        () -> {
          frame.resizeKeepingCapacity(encoded.size());
          kernels.encodeDelta(x, u, code, encoded);
        },
        frame,
        u);
    add("decode delta" + code.bits(), () -> kernels.decodeDelta(encoded, code, true, out), out);
  }

  private void addHalves(DataType type) {
    Tensor halves = hostZeros(type);
    add(
        type + " tensors",
        () -> {
          kernels.copy(x, halves);
          kernels.sum(List.of(halves, y), WEIGHTS, out);
        },
        out);
  }

  private void addLocal() {
    Tensor own = filled(edgeCases ? allocateUnaligned() : kernels.allocate(length), 6, edgeCases);
    Tensor previous = gaussian(kernels.allocate(length), 7);
    RebaseRule rule = new RebaseRule(0.9f, 0.5f, 3);
    add(
        "rebase",
        () -> kernels.rebase(new RebaseOperands(own, u, y, v, previous, null), rule),
        own,
        u,
        v,
        previous);
    add(
        "outer step",
        () -> kernels.accumulate(x, new MomentumUpdate(-0.7f, 0.9f, true), u, v),
        u,
        v);
    if (edgeCases) {
      Tensor halves = hostZeros(DataType.BFLOAT16);
      add(
          "rebase in 16 bits",
          () -> kernels.rebase(new RebaseOperands(halves, u, y, null, null, out), rule),
          halves,
          u,
          out);
      add(
          "rebase for another codec",
          () -> kernels.rebase(new RebaseOperands(own, u, y, v, null, out), rule),
          own,
          u,
          v,
          out);
      add(
          "plain outer step",
          () -> kernels.accumulate(x, new MomentumUpdate(-1, 0, false), null, v),
          v);
    }
  }

  private void addProducts() {
    MatrixView m = new MatrixView(y, (int) Math.sqrt(length) / 32 * 32 + (edgeCases ? 3 : 32));
    float[] left = new float[RANK * m.rows()];
    float[] right = new float[RANK * m.columns()];
    float[] leftOut = new float[left.length];
    float[] rightOut = new float[right.length];
    gaussian(Tensor.wrap(left), 3);
    gaussian(Tensor.wrap(right), 4);
    addInexact("M Q, rank 4", () -> kernels.multiply(m, right, leftOut), leftOut);
    addInexact("M' P, rank 4", () -> kernels.multiplyTransposed(m, left, rightOut), rightOut);
    add(
        "M - P Q', rank 4",
        () -> kernels.outerProduct(left, right, true, new MatrixView(out, m.columns())),
        out);
  }

  private static IntStream bits(Object output) {
    if (output instanceof SparseVector entries) {
      return IntStream.range(0, entries.size())
          .flatMap(
              i -> IntStream.of((int) entries.index(i), Float.floatToRawIntBits(entries.value(i))));
    } else if (output instanceof Frame encoded) {
      byte[] bytes = encoded.toByteArray();
      return IntStream.range(0, bytes.length).map(i -> bytes[i]);
    }
    Tensor tensor = (Tensor) output;
    float[] values = new float[(int) tensor.length()];
    tensor.read(0, values, 0, values.length);
    return IntStream.range(0, values.length).map(i -> Float.floatToRawIntBits(values[i]));
  }
}
