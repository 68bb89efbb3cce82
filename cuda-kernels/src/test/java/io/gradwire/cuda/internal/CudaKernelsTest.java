package io.gradwire.cuda.internal;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.LocalGroup;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.ActivationQuantizationFormat;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.MatrixView;
import io.gradwire.compress.internal.kernel.MomentumUpdate;
import io.gradwire.compress.internal.kernel.Quantizer;
import io.gradwire.compress.internal.kernel.SparseVector;
import io.gradwire.compress.internal.kernel.StridedPartition;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.testkit.internal.codec.CodecTestInputs;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.SplittableRandom;
import java.util.function.IntConsumer;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/**
 * Runs each kernel on seeded tensors of any length, type and alignment, split across two devices
 * and the host. {@link ScalarComparison} asserts that every pass gives the same bits as the scalar
 * kernels.
 */
@ExtendWith(StandIn.class)
@Tag("slow")
class CudaKernelsTest {
  private static final int[] LENGTHS = {0, 1, 3, 8, 255, 1024, 1025, 8192, 8195, 33_333, 70_001};
  private static final float[] ODD = {
    0f,
    -0f,
    1,
    -1,
    Float.MIN_VALUE,
    -Float.MIN_NORMAL,
    1e-33f,
    65_504,
    65_520,
    6e-8f,
    3e-8f,
    -3e38f,
    Float.MAX_VALUE
  };
  private static final int[] NOT_FINITE = {
    0x7f800000, 0xff800000, 0x7fc00000, 0xff812345, 0x7f800001
  };

  private final FakeFramework own = new FakeFramework(0);
  private final FakeFramework other = new FakeFramework(1);
  private final Kernels host = new KernelChoice("auto", 1).open();
  private final Kernels device = withExactScratch(3);
  private final Kernels kernels = ScalarComparison.of(device);
  private SplittableRandom random;

  @AfterEach
  void close() {
    kernels.close();
    host.close();
    own.close();
    other.close();
  }

  private Kernels withExactScratch(int processors) {
    StandIn.setProcessors(processors);
    CudaDevice cudaDevice = new CudaDevice(0);
    StandIn.setProcessors(3);
    return new CudaKernels(new CudaWorkspace(cudaDevice, host, PinnedStagingBuffers.DEADLINE, 0));
  }

  /** Only on a large GPU does one thread of the top-k scan handle several parts. */
  @Test
  void aLargeGpuGivesTheSameBits() {
    try (Kernels large = ScalarComparison.of(withExactScratch(132 * 8))) {
      Tensor x = own.tensor(LocalGroup.gaussian(1, 600_001));
      large.select(x, 5000, 2, new SparseVector());
      large.crc32c(x.slice(0, 100_001));
    }
  }

  private void trials(int rounds, IntConsumer trial) {
    for (int seed = 0; seed < rounds * LENGTHS.length; seed++) {
      random = new SplittableRandom(seed);
      try {
        trial.accept(LENGTHS[seed % LENGTHS.length]);
      } catch (AssertionError | RuntimeException e) {
        throw new AssertionError("seed " + seed, e);
      }
    }
  }

  /**
   * Returns values that are Gaussian, or have few distinct magnitudes, or are mostly zero, or have
   * tiny or extreme ranges.
   */
  private float[] values(int length, float largest) {
    int kind = random.nextInt(5);
    float[] values = new float[length];
    for (int i = 0; i < length; i++) {
      float gaussian = (float) random.nextGaussian();
      float value =
          switch (kind) {
            case 0 -> gaussian;
            case 1 -> Math.round(gaussian);
            case 2 -> random.nextInt(300) == 0 ? gaussian : 0;
            case 3 -> Math.scalb(gaussian, -149 + i / 300 * 7 % 60);
            default -> random.nextInt(40) == 0 ? ODD[random.nextInt(ODD.length)] : gaussian;
          };
      values[i] = Math.max(-largest, Math.min(largest, value));
    }
    return values;
  }

  private DataType anyType() {
    return random.nextBoolean() ? DataType.FLOAT32 : DataType.values()[random.nextInt(3)];
  }

  private Tensor place(float[] values, DataType type) {
    if (random.nextInt(3) == 0) {
      return own.tensor(values, type, 0);
    }
    List<Tensor> pieces = new ArrayList<>(List.of(CodecTestInputs.toTensor(type, new float[0])));
    for (int at = 0; at < values.length; ) {
      int end =
          Math.min(
              values.length, at + 1 + random.nextInt(random.nextBoolean() ? 5 : values.length));
      float[] piece = Arrays.copyOfRange(values, at, end);
      int where = random.nextInt(8);
      pieces.add(
          where == 0
              ? CodecTestInputs.toTensor(type, piece)
              : (where == 1 ? other : own).tensor(piece, type, random.nextInt(4)));
      at = end;
    }
    return Tensor.concat(pieces);
  }

  /** Small enough that no sum overflows. */
  private Tensor boundedTensor(int length, DataType type) {
    return place(values(length, 60_000), type);
  }

  private Tensor arbitraryTensor(int length) {
    float[] values = values(length, Float.MAX_VALUE);
    for (int i = length == 0 ? 0 : random.nextInt(-3, 4); i > 0; i--) {
      values[random.nextInt(length)] =
          Float.intBitsToFloat(NOT_FINITE[random.nextInt(NOT_FINITE.length)]);
    }
    return place(values, anyType());
  }

  private SumCoefficients coefficients(int terms) {
    return random.nextBoolean()
        ? SumCoefficients.sum(terms, 1)
        : SumCoefficients.mean(random.doubles(terms, 1, 9).toArray(), 11);
  }

  @Test
  void densePassesMatchOnAnyBits() {
    trials(
        4,
        length -> {
          List<Tensor> terms =
              Stream.generate(() -> arbitraryTensor(length)).limit(1 + random.nextInt(3)).toList();
          kernels.maxMagnitude(terms.get(0));
          kernels.sumOfSquares(terms.get(0));
          kernels.crc32c(terms.get(0));
          kernels.copy(terms.get(0), arbitraryTensor(length));
          kernels.maxOrMin(terms, random.nextBoolean(), arbitraryTensor(length));
          kernels.sum(
              terms,
              coefficients(terms.size()),
              random.nextBoolean() ? terms.get(0) : arbitraryTensor(length));
          kernels.saturate(arbitraryTensor(length), random.nextBoolean() ? 2 : Float.MAX_VALUE);
          kernels.clear(terms.get(0));
        });
  }

  @Test
  void everyHalfWidensAndNarrowsAgainUnchanged() {
    for (DataType type : List.of(DataType.FLOAT16, DataType.BFLOAT16)) {
      ByteBuffer all = ByteBuffer.allocate(2 << 16).order(ByteOrder.LITTLE_ENDIAN);
      IntStream.range(0, 1 << 16).forEach(bits -> all.putShort(2 * bits, (short) bits));
      ByteBuffer back = ByteBuffer.allocate(2 << 16).order(ByteOrder.LITTLE_ENDIAN);
      Tensor wide = kernels.allocate(1 << 16);
      kernels.copy(Tensor.wrap(all, type), wide);
      kernels.copy(wide, Tensor.wrap(back, type));
      assertThat(back).isEqualTo(all);
    }
  }

  @Test
  void selectionIsExactWithTiesAndAnyFloor() {
    trials(
        6,
        length -> {
          int k =
              random.nextBoolean()
                  ? 1 + random.nextInt(length / 100 + 2)
                  : random.nextInt(length + 3);
          float floor = random.nextBoolean() ? 0 : random.nextInt(4);
          SparseVector found = new SparseVector();
          kernels.select(place(values(length, Float.MAX_VALUE), anyType()), k, floor, found);
          Tensor u = random.nextBoolean() ? boundedTensor(length, DataType.FLOAT32) : null;
          Tensor v = boundedTensor(length, DataType.FLOAT32);
          MomentumUpdate update =
              new MomentumUpdate(random.nextBoolean() ? 1 : 0.3f, 0.9f, random.nextBoolean());
          SparseVector sent = new SparseVector();
          kernels.accumulateAndSelect(
              boundedTensor(length, anyType()), update, u, v, k, floor, sent);
          kernels.subtractAndMask(found, v, u);
          kernels.subtractAndMask(sent, v, u);
          kernels.sumSparse(List.of(sent, found, sent), coefficients(3), arbitraryTensor(length));
        });
  }

  @Test
  void stripesAreGatheredAndScattered() {
    trials(
        2,
        length -> {
          int ways = 1 + random.nextInt(5);
          StridedPartition partition =
              new StridedPartition(
                  length,
                  1 + random.nextInt(random.nextBoolean() ? 4 : 99),
                  ways,
                  random.nextInt(ways));
          Tensor share = boundedTensor((int) partition.length(), DataType.FLOAT32);
          kernels.scatter(share, partition, boundedTensor(length, anyType()));
          kernels.gather(boundedTensor(length, anyType()), partition, share);
        });
  }

  @ParameterizedTest
  @EnumSource(Quantizer.Format.class)
  void quantizationMatchesInAnyBlock(Quantizer.Format format) {
    int[] blocks = {8, 24, 64, 256, 264, 4096, Quantizer.MAX_BLOCK};
    trials(
        3,
        length -> {
          Quantizer quantizer =
              new Quantizer(format, blocks[random.nextInt(blocks.length)], random.nextBoolean());
          List<FrameSlice> runs =
              List.of(frameSlice(quantizer.bytes(length)), frameSlice(quantizer.bytes(length)));
          kernels.quantize(
              arbitraryTensor(length), 1, null, quantizer, random.nextLong(), runs.get(0));
          Tensor residual = random.nextInt(4) == 0 ? null : boundedTensor(length, DataType.FLOAT32);
          kernels.quantize(
              boundedTensor(length, anyType()),
              0.3f,
              residual,
              quantizer,
              random.nextLong(),
              runs.get(1));
          kernels.sumQuantized(runs, quantizer, coefficients(2), arbitraryTensor(length));
        });
  }

  @Test
  void deltasMatchAtAnyWidthAndOnAnyBytes() {
    trials(
        6,
        length -> {
          ActivationQuantizationFormat code =
              new ActivationQuantizationFormat(2 + random.nextInt(7), 8 + 8 * random.nextInt(32));
          FrameSlice run = frameSlice(code.bytes(length));
          kernels.encodeDelta(
              arbitraryTensor(length),
              random.nextInt(4) == 0 ? null : arbitraryTensor(length),
              code,
              run);
          kernels.decodeDelta(run, code, random.nextBoolean(), arbitraryTensor(length));
          byte[] noise = new byte[(int) run.size()];
          random.nextBytes(noise);
          kernels.decodeDelta(FrameSlice.of(Frame.of(noise)), code, true, arbitraryTensor(length));
        });
  }

  /** Returns a slice with guard bytes on both sides, which must not change. */
  private static FrameSlice frameSlice(long size) {
    return new FrameSlice(PagedFrame.cast(Frame.of(new byte[(int) size + 24])), 4, size);
  }

  @Test
  void fallbackProductsAddInTheScalarOrder() {
    trials(
        2,
        length -> {
          int columns = 1 + random.nextInt(random.nextBoolean() ? 70 : length / 3 + 1);
          int rank = 1 + random.nextInt(9);
          MatrixView m = new MatrixView(boundedTensor(length + 1, anyType()), columns);
          float[] left = values(rank * m.rows(), 9);
          float[] right = values(rank * columns, 9);
          kernels.multiply(m, right, left.clone());
          kernels.multiplyTransposed(m, left, right.clone());
          kernels.outerProduct(left, right, random.nextBoolean(), m);
        });
  }

  /**
   * Long enough for several quantization chunks, several uses of both pinned buffers, and several
   * blocks of a norm.
   */
  @Test
  void longTensorsAreTransferredInChunks() {
    random = new SplittableRandom(1);
    int length = 1_300_003;
    Tensor x = Tensor.wrap(LocalGroup.gaussian(1, length));
    Tensor onDevice = kernels.allocate(length);
    kernels.copy(x, onDevice);
    kernels.sumOfSquares(onDevice);
    kernels.select(onDevice, 400_000, 0, new SparseVector());
    kernels.sum(Collections.nCopies(7, x), coefficients(7), Tensor.wrap(new float[length]));
    Quantizer quantizer = new Quantizer(Quantizer.Format.INT2, 1000, true);
    FrameSlice run = frameSlice(quantizer.bytes(length));
    kernels.quantize(onDevice, 1, null, quantizer, 7, run);
    kernels.sumQuantized(Collections.nCopies(13, run), quantizer, coefficients(13), onDevice);
  }

  /** One small allocation backs nearly all of a tensor of more than 2^32 elements. */
  @Test
  void indexesHave64Bits() {
    Tensor last = own.tensor(new float[] {1, 2, 3});
    List<Tensor> pieces = new ArrayList<>(Collections.nCopies(4100, device.allocate(1 << 20)));
    pieces.add(last);
    Tensor huge = Tensor.concat(pieces);
    SparseVector sent = new SparseVector();
    sent.reset(1);
    sent.add(huge.length() - 2, 10);
    assertThat(device.subtractAndMask(sent, huge, null)).isEqualTo(8);
    assertThat(CodecTestInputs.values(last)).containsExactly(1, -8, 3);
  }
}
