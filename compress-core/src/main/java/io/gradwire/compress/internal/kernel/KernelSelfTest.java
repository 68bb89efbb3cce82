package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.frame.PagedFrame;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.IntBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.SplittableRandom;
import java.util.function.Supplier;

/**
 * Sets up a call of every kernel on seeded data, for one backend. {@link KernelParityCheck} and the
 * kernel benchmark run these cases. Run them in order, because each reads what the earlier ones
 * wrote.
 */
public final class KernelSelfTest {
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
   * Allocates five tensors of this length.
   *
   * @param edgeCases whether the data has ties and extreme magnitudes, lies in unaligned segments,
   *     and goes through more formats; otherwise it is Gaussian and contiguous
   */
  public KernelSelfTest(Kernels kernels, int length, boolean edgeCases) {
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
    addDeltas(new DeltaFormat(2, 128));
    if (edgeCases) {
      addDeltas(new DeltaFormat(7, 24));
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

  private void add(String name, Runnable pass, Supplier<int[]> result) {
    cases.add(new KernelCase(name, pass, result, true));
  }

  private void addDense() {
    add("copy", () -> kernels.copy(x, out), () -> bits(out));
    add("finiteness", () -> scalarResult = kernels.maxMagnitude(x), this::scalarResultBits);
    add("norm", () -> scalarResult = kernels.sumOfSquares(x), this::scalarResultBits);
    add("checksum", () -> scalarResult = (double) kernels.crc32c(x), this::scalarResultBits);
    add("sum of 2", () -> kernels.sum(List.of(x, y), WEIGHTS, out), () -> bits(out));
    add("maximum of 2", () -> kernels.maxOrMin(List.of(x, y), true, out), () -> bits(out));
    add("saturate", () -> kernels.saturate(out, edgeCases ? 4 : Float.MAX_VALUE), () -> bits(out));
    StridedPartition partition = new StridedPartition(length, 61, 4, 1);
    Tensor slice = out.slice(0, partition.length());
    add("gather a quarter", () -> kernels.gather(x, partition, slice), () -> bits(out));
    add("scatter a quarter", () -> kernels.scatter(slice, partition, v), () -> bits(v));
    add("clear", () -> kernels.clear(out), () -> bits(out));
  }

  private void addSparse() {
    MomentumUpdate update = new MomentumUpdate(0.7f, 0.9f, edgeCases);
    add("top-k", () -> kernels.select(x, topKCount, 0, others), () -> bits(others));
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
        () -> join(bits(largest), bits(u), bits(v)));
    add(
        "mask",
        () -> scalarResult = kernels.subtractAndMask(others, v, u),
        () -> join(scalarResultBits(), bits(u), bits(v)));
    add(
        "scatter-add of 2",
        () -> kernels.sumSparse(List.of(largest, others), WEIGHTS, out),
        () -> bits(out));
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
        () -> join(bits(frame), bits(u)));
    add(
        "check " + name,
        () -> scalarResult = kernels.isFinite(encoded, quantizer, length) ? 1 : 0,
        this::scalarResultBits);
    add(
        "decode 2 " + name,
        () -> kernels.sumQuantized(List.of(encoded, encoded), quantizer, WEIGHTS, out),
        () -> bits(out));
  }

  private void addDeltas(DeltaFormat code) {
    FrameSlice encoded = new FrameSlice(frame, 0, code.bytes(length));
    add(
        "encode delta" + code.bits(),
        () -> {
          frame.resizeKeepingCapacity(encoded.size());
          kernels.encodeDelta(x, u, code, encoded);
        },
        () -> join(bits(frame), bits(u)));
    add(
        "decode delta" + code.bits(),
        () -> kernels.decodeDelta(encoded, code, true, out),
        () -> bits(out));
  }

  private void addHalves(DataType type) {
    ByteBuffer bytes = ByteBuffer.allocate(length * type.bytes()).order(ByteOrder.LITTLE_ENDIAN);
    Tensor halves = Tensor.wrap(bytes, type);
    add(
        type + " tensors",
        () -> {
          kernels.copy(x, halves);
          kernels.sum(List.of(halves, y), WEIGHTS, out);
        },
        () -> bits(out));
  }

  private void addLocal() {
    Tensor own = filled(edgeCases ? allocateUnaligned() : kernels.allocate(length), 6, edgeCases);
    float decay = edgeCases ? 0.9f : 1;
    add(
        "rebase",
        () -> kernels.rebase(own, u, y, v, decay, 0.5f, out),
        () -> join(bits(own), bits(u), bits(v), bits(out)));
    add(
        "outer step",
        () -> kernels.accumulate(x, new MomentumUpdate(-0.7f, 0.9f, true), u, v),
        () -> join(bits(u), bits(v)));
    if (edgeCases) {
      Tensor halves =
          Tensor.wrap(
              ByteBuffer.allocate(2 * length).order(ByteOrder.LITTLE_ENDIAN), DataType.BFLOAT16);
      add(
          "rebase in 16 bits",
          () -> kernels.rebase(halves, u, y, null, 1, 1, out),
          () -> join(bits(halves), bits(u), bits(out)));
      add(
          "plain outer step",
          () -> kernels.accumulate(x, new MomentumUpdate(-1, 0, false), null, v),
          () -> bits(v));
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
    cases.add(
        new KernelCase(
            "M Q, rank 4",
            () -> kernels.multiply(m, right, leftOut),
            () -> bits(Tensor.wrap(leftOut)),
            false));
    cases.add(
        new KernelCase(
            "M' P, rank 4",
            () -> kernels.multiplyTransposed(m, left, rightOut),
            () -> bits(Tensor.wrap(rightOut)),
            false));
    add(
        "M - P Q', rank 4",
        () -> kernels.outerProduct(left, right, true, new MatrixView(out, m.columns())),
        () -> bits(out));
  }

  private int[] scalarResultBits() {
    long bits = Double.doubleToRawLongBits(scalarResult);
    return new int[] {(int) bits, (int) (bits >>> Integer.SIZE)};
  }

  private static int[] bits(Tensor tensor) {
    float[] values = new float[(int) tensor.length()];
    tensor.read(0, values, 0, values.length);
    int[] bits = new int[values.length];
    Arrays.setAll(bits, i -> Float.floatToRawIntBits(values[i]));
    return bits;
  }

  private static int[] bits(SparseVector entries) {
    int[] bits = new int[2 * entries.size()];
    for (int i = 0; i < entries.size(); i++) {
      bits[2 * i] = (int) entries.index(i);
      bits[2 * i + 1] = Float.floatToRawIntBits(entries.value(i));
    }
    return bits;
  }

  private static int[] bits(PagedFrame frame) {
    int[] bits = new int[(int) (frame.size() / Integer.BYTES) + 1];
    ByteBuffer bytes = ByteBuffer.allocate(bits.length * Integer.BYTES);
    frame.read(0, bytes.slice(0, (int) frame.size()));
    bytes.asIntBuffer().get(bits);
    return bits;
  }

  private static int[] join(int[]... parts) {
    IntBuffer all = IntBuffer.allocate(Arrays.stream(parts).mapToInt(part -> part.length).sum());
    Arrays.stream(parts).forEach(all::put);
    return all.array();
  }
}
