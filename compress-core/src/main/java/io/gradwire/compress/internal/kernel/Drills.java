package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.frame.Span;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.IntBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.SplittableRandom;
import java.util.function.Supplier;

/** Sets up a call of every kernel on seeded data, for one backend. {@link Parity} and the kernel benchmark run these cases. Run them in order, because each reads what the earlier ones wrote. */
public final class Drills {
  /**
   * One kernel call.
   *
   * @param result the bits that the last call produced
   * @param exact false for a matrix product whose order of addition a library chooses
   */
  public record Drill(String name, Runnable pass, Supplier<int[]> result, boolean exact) {}

  private static final int RANK = 4;
  private static final int CHUNK = 1 << 16;
  private static final Weights WEIGHTS = Weights.mean(new double[] {1, 2}, 3);

  /** The magnitudes of successive stretches of edge-case data, which include zero, subnormals and values beyond fp16. */
  private static final float[] SCALES = {1, 1, 0, 1e-42f, 1e-33f, 1e-6f, 1, 1e5f};

  private final Kernels kernels;
  private final int length;
  private final int wanted;
  private final boolean awkward;
  private final Tensor x;
  private final Tensor y;
  private final Tensor u;
  private final Tensor v;
  private final Tensor out;
  private final Selection largest = new Selection();
  private final Selection others = new Selection();
  private final PagedFrame frame = new PagedFrame();
  private final List<Drill> drills = new ArrayList<>();
  private double number;
  private float floor;

  /**
   * Allocates five tensors of this length.
   *
   * @param awkward whether the data has ties and extreme magnitudes, lies in unaligned segments, and goes through more formats; otherwise it is Gaussian and contiguous
   */
  public Drills(Kernels kernels, int length, boolean awkward) {
    this.kernels = kernels;
    this.length = length;
    this.awkward = awkward;
    wanted = Math.max(1, length / (awkward ? 50 : 1000));
    x = filled(awkward ? inPieces() : kernels.allocate(length), 1, awkward);
    y = filled(kernels.allocate(length), 2, false);
    u = kernels.allocate(length);
    v = kernels.allocate(length);
    out = kernels.allocate(length);
    addDense();
    addSparse();
    for (Quantizer.Format format : Quantizer.Format.values()) {
      addCoding("", new Quantizer(format, 256, false), format.hasBlocks());
    }
    addDeltas(new DeltaCode(2, 128));
    if (awkward) {
      addDeltas(new DeltaCode(7, 24));
      addCoding(" at random", new Quantizer(Quantizer.Format.INT2, 40, true), false);
      addCoding(" in long blocks", new Quantizer(Quantizer.Format.INT4, 1000, true), true);
      addHalves(DataType.FLOAT16);
      addHalves(DataType.BFLOAT16);
    }
    addLocal();
    addProducts();
  }

  public List<Drill> all() {
    return drills;
  }

  /** The gradient that the cases read. A benchmark may overwrite it before the first case. */
  public Tensor input() {
    return x;
  }

  private Tensor inPieces() {
    Tensor room = kernels.allocate(length + 4L);
    int half = length / 2;
    return Tensor.concat(List.of(room.slice(0, half), room.slice(half + 3L, length - half)));
  }

  /** Overwrites a tensor with seeded Gaussian values. */
  public static Tensor gaussian(Tensor tensor, long seed) {
    return filled(tensor, seed, false);
  }

  private static Tensor filled(Tensor tensor, long seed, boolean awkward) {
    SplittableRandom random = new SplittableRandom(seed);
    float[] values = new float[(int) Math.min(CHUNK, tensor.length())];
    for (long at = 0; at < tensor.length(); at += CHUNK) {
      int count = (int) Math.min(CHUNK, tensor.length() - at);
      for (int i = 0; i < count; i++) {
        float value = (float) random.nextGaussian();
        values[i] =
            awkward ? (float) Math.rint(4 * value) / 3 * SCALES[i / 600 % SCALES.length] : value;
      }
      tensor.write(at, values, 0, count);
    }
    return tensor;
  }

  private void add(String name, Runnable pass, Supplier<int[]> result) {
    drills.add(new Drill(name, pass, result, true));
  }

  private void addDense() {
    add("copy", () -> kernels.copy(x, out), () -> bits(out));
    add("finiteness", () -> number = kernels.maxMagnitude(x), this::numberBits);
    add("norm", () -> number = kernels.sumOfSquares(x), this::numberBits);
    add("checksum", () -> number = (double) kernels.crc32c(x), this::numberBits);
    add("sum of 2", () -> kernels.sum(List.of(x, y), WEIGHTS, out), () -> bits(out));
    add("maximum of 2", () -> kernels.extreme(List.of(x, y), true, out), () -> bits(out));
    add("saturate", () -> kernels.saturate(out, awkward ? 4 : Float.MAX_VALUE), () -> bits(out));
    Stripes stripes = new Stripes(length, 61, 4, 1);
    Tensor share = out.slice(0, stripes.length());
    add("gather a quarter", () -> kernels.gather(x, stripes, share), () -> bits(out));
    add("scatter a quarter", () -> kernels.scatter(share, stripes, v), () -> bits(v));
    add("clear", () -> kernels.clear(out), () -> bits(out));
  }

  private void addSparse() {
    Recurrence recurrence = new Recurrence(0.7f, 0.9f, awkward);
    add("top-k", () -> kernels.select(x, wanted, 0, others), () -> bits(others));
    add(
        "momentum and top-k",
        () -> {
          // Adding the same gradient again only grows v, so the last threshold is a valid floor.
          kernels.accumulateAndSelect(x, recurrence, u, v, wanted, floor, largest);
          floor = Float.MAX_VALUE;
          for (int i = 0; i < largest.size(); i++) {
            floor = Math.min(floor, Math.abs(largest.value(i)));
          }
        },
        () -> join(bits(largest), bits(u), bits(v)));
    add(
        "mask",
        () -> number = kernels.subtractAndMask(others, v, u),
        () -> join(numberBits(), bits(u), bits(v)));
    add(
        "scatter-add of 2",
        () -> kernels.sumSparse(List.of(largest, others), WEIGHTS, out),
        () -> bits(out));
  }

  private void addCoding(String variant, Quantizer quantizer, boolean feedback) {
    String name = quantizer.format().name().toLowerCase(Locale.ROOT) + variant;
    Span run = new Span(frame, 0, quantizer.bytes(length));
    add(
        "encode " + name,
        () -> {
          frame.resizeKeepingRoom(run.size());
          kernels.quantize(x, awkward ? 0.7f : 1, feedback ? u : null, quantizer, 5, run);
        },
        () -> join(bits(frame), bits(u)));
    add(
        "check " + name,
        () -> number = kernels.isFinite(run, quantizer, length) ? 1 : 0,
        this::numberBits);
    add(
        "decode 2 " + name,
        () -> kernels.sumQuantized(List.of(run, run), quantizer, WEIGHTS, out),
        () -> bits(out));
  }

  private void addDeltas(DeltaCode code) {
    Span run = new Span(frame, 0, code.bytes(length));
    add(
        "encode delta" + code.bits(),
        () -> {
          frame.resizeKeepingRoom(run.size());
          kernels.encodeDelta(x, u, code, run);
        },
        () -> join(bits(frame), bits(u)));
    add(
        "decode delta" + code.bits(),
        () -> kernels.decodeDelta(run, code, true, out),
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
    Tensor own = filled(awkward ? inPieces() : kernels.allocate(length), 6, awkward);
    float decay = awkward ? 0.9f : 1;
    add(
        "rebase",
        () -> kernels.rebase(own, u, y, v, decay, 0.5f, out),
        () -> join(bits(own), bits(u), bits(v), bits(out)));
    add(
        "outer step",
        () -> kernels.accumulate(x, new Recurrence(-0.7f, 0.9f, true), u, v),
        () -> join(bits(u), bits(v)));
    if (awkward) {
      Tensor halves =
          Tensor.wrap(
              ByteBuffer.allocate(2 * length).order(ByteOrder.LITTLE_ENDIAN), DataType.BFLOAT16);
      add(
          "rebase in 16 bits",
          () -> kernels.rebase(halves, u, y, null, 1, 1, out),
          () -> join(bits(halves), bits(u), bits(out)));
      add(
          "plain outer step",
          () -> kernels.accumulate(x, new Recurrence(-1, 0, false), null, v),
          () -> bits(v));
    }
  }

  private void addProducts() {
    Matrix m = new Matrix(y, (int) Math.sqrt(length) / 32 * 32 + (awkward ? 3 : 32));
    float[] left = new float[RANK * m.rows()];
    float[] right = new float[RANK * m.columns()];
    float[] leftOut = new float[left.length];
    float[] rightOut = new float[right.length];
    gaussian(Tensor.wrap(left), 3);
    gaussian(Tensor.wrap(right), 4);
    drills.add(
        new Drill(
            "M Q, rank 4",
            () -> kernels.multiply(m, right, leftOut),
            () -> bits(Tensor.wrap(leftOut)),
            false));
    drills.add(
        new Drill(
            "M' P, rank 4",
            () -> kernels.multiplyTransposed(m, left, rightOut),
            () -> bits(Tensor.wrap(rightOut)),
            false));
    add(
        "M - P Q', rank 4",
        () -> kernels.outerProduct(left, right, true, new Matrix(out, m.columns())),
        () -> bits(out));
  }

  private int[] numberBits() {
    long bits = Double.doubleToRawLongBits(number);
    return new int[] {(int) bits, (int) (bits >>> Integer.SIZE)};
  }

  private static int[] bits(Tensor tensor) {
    float[] values = new float[(int) tensor.length()];
    tensor.read(0, values, 0, values.length);
    int[] bits = new int[values.length];
    Arrays.setAll(bits, i -> Float.floatToRawIntBits(values[i]));
    return bits;
  }

  private static int[] bits(Selection entries) {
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
