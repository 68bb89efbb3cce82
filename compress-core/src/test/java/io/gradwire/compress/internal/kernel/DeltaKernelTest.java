package io.gradwire.compress.internal.kernel;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.FrameSlice;
import java.util.Arrays;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class DeltaKernelTest {
  private final Kernels scalar = new KernelChoice("scalar", 1).open();
  private final Kernels vector = new KernelChoice("vector", 3).open();

  @AfterEach
  void close() {
    scalar.close();
    vector.close();
  }

  private static float[] gaussian(int length, long seed) {
    float[] values = new float[length];
    KernelTestCases.gaussian(Tensor.wrap(values), seed);
    return values;
  }

  private static FrameSlice bufferFor(ActivationQuantizationFormat code, int length) {
    return FrameSlice.of(Frame.of(new byte[(int) code.bytes(length)]));
  }

  @ParameterizedTest
  @ValueSource(ints = {2, 3, 4, 5, 6, 7, 8})
  void bothEndsHoldTheSameBitsCloseToTheActivation(int bits) {
    ActivationQuantizationFormat code =
        new ActivationQuantizationFormat(bits, bits == 3 ? 40 : 128);
    int length = bits == 3 ? 1_100_003 : 5003;
    float[] x = gaussian(length, 1);
    float[] old = gaussian(length, 2);
    float[] sender = old.clone();
    float[] receiver = old.clone();
    FrameSlice run = bufferFor(code, length);
    FrameSlice again = bufferFor(code, length);
    vector.encodeDelta(Tensor.wrap(x), Tensor.wrap(sender), code, run);
    scalar.encodeDelta(Tensor.wrap(x), Tensor.wrap(old.clone()), code, again);
    scalar.decodeDelta(run, code, true, Tensor.wrap(receiver));

    assertThat(Arrays.mismatch(run.frame().toByteArray(), again.frame().toByteArray()))
        .isEqualTo(-1);
    assertThat(Arrays.mismatch(sender, receiver)).isEqualTo(-1);
    for (int at = 0; at < 5000 - code.block(); at += code.block()) {
      var changes =
          IntStream.range(at, at + code.block())
              .mapToDouble(i -> x[i] - old[i])
              .summaryStatistics();
      double step = (changes.getMax() - changes.getMin()) / ((1 << bits) - 1);
      assertThat(IntStream.range(at, at + code.block()))
          .allMatch(i -> Math.abs(x[i] - sender[i]) <= (bits == 2 ? 1.13 : 0.51) * step);
    }
  }

  /**
   * The relative squared error would be 0.25 if the levels spanned the whole block, and 0.12 for
   * the best evenly spaced levels.
   */
  @Test
  void twoBitsLeaveASeventhOfAGaussianDeltasVarianceAndLaterDeltasSendTheRest() {
    ActivationQuantizationFormat code = new ActivationQuantizationFormat(2, 128);
    float[] x = gaussian(12_800, 1);
    float[] base = new float[x.length];
    double[] errors = new double[4];
    for (int pass = 0; pass < errors.length; pass++) {
      scalar.encodeDelta(Tensor.wrap(x), Tensor.wrap(base), code, bufferFor(code, x.length));
      errors[pass] =
          IntStream.range(0, x.length).mapToDouble(i -> Math.pow(x[i] - base[i], 2)).sum()
              / x.length;
    }
    assertThat(errors[0]).isLessThan(1.0 / 7);
    assertThat(errors[3]).isLessThan(0.002);
  }

  @Test
  void twoBitsUseAllFourLevelsAndABadBlockSpoilsOnlyItself() {
    float[] x = {-1, 0, 1, 2, 0.4f, 1.6f, -0.6f, 2, Float.POSITIVE_INFINITY};
    ActivationQuantizationFormat code = new ActivationQuantizationFormat(2, 8);
    FrameSlice run = bufferFor(code, x.length);
    vector.encodeDelta(Tensor.wrap(x), null, code, run);
    vector.decodeDelta(run, code, false, Tensor.wrap(x));
    assertThat(x).containsExactly(-1, 0, 1, 2, 0, 2, -1, 2, Float.NaN);
    assertThat(run.frame().toByteArray()).startsWith(0x80, 0xbf, 0x80, 0x3f, 0xe4, 0xcd);
  }
}
