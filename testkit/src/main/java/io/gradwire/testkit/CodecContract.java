package io.gradwire.testkit;

import static io.gradwire.testkit.CodecAssertions.LAYOUT;
import static io.gradwire.testkit.CodecAssertions.assertMessageContains;
import static io.gradwire.testkit.CodecAssertions.assertSameAndFinite;
import static io.gradwire.testkit.CodecAssertions.isRefused;
import static io.gradwire.testkit.CodecAssertions.slicePart;
import static io.gradwire.testkit.CodecAssertions.stepAndCheckConservation;
import static io.gradwire.testkit.internal.codec.CodecTestInputs.copies;
import static io.gradwire.testkit.internal.codec.CodecTestInputs.gaussian;
import static io.gradwire.testkit.internal.codec.CodecTestInputs.gradients;
import static io.gradwire.testkit.internal.codec.CodecTestInputs.layout;
import static io.gradwire.testkit.internal.codec.CodecTestInputs.scattered;
import static io.gradwire.testkit.internal.codec.CodecTestInputs.toTensor;
import static io.gradwire.testkit.internal.codec.CodecTestInputs.values;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Compressor;
import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.testkit.internal.codec.CodecTestExchange;
import io.gradwire.testkit.internal.codec.CodecTestExchange.Route;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.SplittableRandom;
import java.util.stream.Stream;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/**
 * The tests that every codec must pass, whether built in or your own. Extend it in a JUnit 5 test:
 *
 * <pre>
 * class RandomKTest extends CodecContract {
 *   protected List&lt;String&gt; specs() {
 *     return List.of("randomk", "randomk:density=1");
 *   }
 * }
 * </pre>
 *
 * The suite opens no sockets, and its inputs are seeded. It compares the kernel backend that {@code
 * GRADWIRE_KERNELS} names with the scalar one. Its layouts have the compressed parts {@code
 * weight}, {@code embed}, {@code norm} and {@code empty}, which the per-layer rules of a spec may
 * name.
 */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
public abstract class CodecContract {
  /** A tensor length at which a kernel pass is split between threads. */
  private static final int MULTI_THREADED_LENGTH = (1 << 20) + 3;

  @Retention(RetentionPolicy.RUNTIME)
  @ParameterizedTest
  @MethodSource("specs")
  @interface EverySpec {}

  /** Creates the suite. JUnit instantiates the subclass. */
  protected CodecContract() {}

  /** Returns the specs to check. Every test runs once for each. */
  protected abstract List<String> specs();

  @EverySpec
  void aPrintedSpecParsesToTheSameCompression(String spec) {
    Compression compression = Compression.parse(spec);
    assertEquals(compression, Compression.parse(compression.toString()));
  }

  @EverySpec
  void allRanksHoldTheSameBitsAtAnyLength(String spec) {
    SplittableRandom random = new SplittableRandom(1);
    int[][] lengthsAndRanks = {{0, 2}, {1, 7}, {2, 1}, {7, 5}, {65, 4}, {2305, 3}};
    for (int[] pair : lengthsAndRanks) {
      Layout layout = layout(pair[0]);
      try (CodecTestExchange group = new CodecTestExchange(spec, layout, pair[1])) {
        for (Route route : List.of(Route.GATHER, Route.owners(0), Route.owners(1))) {
          List<Tensor> gradients = gradients(random, layout, pair[1]);
          group.step(gradients, route);
          assertSameAndFinite(
              gradients,
              String.format(Locale.ROOT, "length %d, %d ranks, %s", pair[0], pair[1], route));
        }
      }
    }
  }

  @EverySpec
  void backendsThreadsAndMemoryChangeNoBit(String spec) {
    SplittableRandom random = new SplittableRandom(2);
    Layout layout = layout(MULTI_THREADED_LENGTH);
    float[] gradient = gaussian(random, layout);
    try (CodecTestExchange reference =
            new CodecTestExchange(spec, layout, List.of(new KernelChoice("scalar", 1)));
        CodecTestExchange fast =
            new CodecTestExchange(spec, layout, List.of(CodecTestExchange.configuredKernels()))) {
      float[] expected = gradient.clone();
      Tensor scattered = scattered(random, gradient);
      reference.step(List.of(Tensor.wrap(expected)), Route.owners(0));
      fast.step(List.of(scattered), Route.owners(0));
      assertEquals(-1, Arrays.mismatch(expected, values(scattered)), "the first difference");
      if (!CodecSpec.parse(spec).needsReducer()) {
        scattered.write(0, gradient, 0, gradient.length);
        Frame frame = reference.codec(0).compress(Tensor.wrap(gradient));
        assertArrayEquals(frame.toByteArray(), fast.codec(0).compress(scattered).toByteArray());
        reference.codec(0).decompress(frame, Tensor.wrap(expected));
        fast.codec(0).decompress(frame, scattered);
        assertEquals(-1, Arrays.mismatch(expected, values(scattered)), "a decoded frame");
      }
    }
  }

  /**
   * Error feedback conserves the gradient whatever the decoder returns, so this test checks that
   * results correlate with the gradients. The projection of Gaussian gradients onto results that do
   * not depend on them is standard normal. If the results do depend on them, it grows with the
   * square root of the number of elements sent.
   */
  @EverySpec
  void resultsCorrelateWithTheGradients(String spec) {
    SplittableRandom random = new SplittableRandom(11);
    List<String> parts = List.of("weight", "embed", "norm");
    double[] products = new double[parts.size()];
    double[] squares = new double[parts.size()];
    int[] sent = new int[parts.size()];
    try (CodecTestExchange group = new CodecTestExchange(spec, LAYOUT, 1)) {
      for (int trial = 0; trial < 100; trial++) {
        float[] gradient = gaussian(random, LAYOUT);
        Tensor result = Tensor.wrap(gradient.clone());
        group.codec(0).reset();
        group.step(List.of(result), Route.GATHER);
        for (int part = 0; part < parts.size(); part++) {
          float[] given = values(slicePart(Tensor.wrap(gradient), parts.get(part)));
          float[] got = values(slicePart(result, parts.get(part)));
          for (int i = 0; i < got.length; i++) {
            products[part] += (double) got[i] * given[i];
            squares[part] += (double) got[i] * got[i];
            sent[part] += got[i] == 0 ? 0 : 1;
          }
        }
      }
    }
    assertTrue(Arrays.stream(sent).sum() > 0, "every gradient decodes to zeros");
    for (int part = 0; part < parts.size(); part++) {
      // A top-k selection over the whole layout may take little or nothing from a small part.
      double minProjection = Math.min(4, Math.sqrt(sent[part]) / 2);
      assertTrue(
          products[part] >= minProjection * Math.sqrt(squares[part]),
          String.format(
              Locale.ROOT,
              "the part %s decodes to something opposed or unrelated to its gradient; check"
                  + " decode's signs and indexes against encode's",
              parts.get(part)));
    }
  }

  /** With error feedback, the results plus the residuals add up to the gradients. */
  @EverySpec
  void nothingIsLostWhenOwnersMoveAttemptsFailAndTheGroupShrinks(String spec) {
    // Momentum and clipping change the total on purpose.
    Compression plain = Compression.parse(spec);
    plain = plain.name().equals("dgc") ? plain.with("momentum", "0").with("clip", "off") : plain;
    SplittableRandom random = new SplittableRandom(3);
    double[] expectedResidual = new double[(int) LAYOUT.length()];
    try (CodecTestExchange four = new CodecTestExchange(plain.toString(), LAYOUT, 4);
        CodecTestExchange three = new CodecTestExchange(plain.toString(), LAYOUT, 3)) {
      if (!four.codec(0).keepsResidual()) {
        assertArrayEquals(expectedResidual, four.undelivered());
        return;
      }
      stepAndCheckConservation(four, random, expectedResidual, Route.owners(0));
      stepAndCheckConservation(four, random, expectedResidual, Route.owners(1), Route.owners(0));
      stepAndCheckConservation(four, random, expectedResidual, new Route(true, 3, 2));
      three.resume(four);
      stepAndCheckConservation(three, random, expectedResidual, Route.owners(0));
      stepAndCheckConservation(three, random, expectedResidual, Route.owners(0), Route.GATHER);
    }
  }

  @EverySpec
  void denseAndStatisticPartsArriveWholeAndFrozenOnesAreNotRead(String spec) {
    Compression plain = Compression.parse(spec);
    plain =
        plain.name().equals("dgc") ? plain.with("nesterov", "false").with("clip", "off") : plain;
    SplittableRandom random = new SplittableRandom(4);
    try (CodecTestExchange group = new CodecTestExchange(plain.toString(), LAYOUT, 1)) {
      for (int step = 0; step < 2; step++) {
        float[] given = gaussian(random, LAYOUT);
        Tensor result = Tensor.wrap(given.clone());
        slicePart(result, "frozen").write(0, new float[] {Float.NaN}, 0, 1);
        group.step(List.of(result), Route.owners(0));
        // From the second step on, a dense part may hold momentum.
        for (String name : step == 0 ? List.of("bias", "mean") : List.of("mean")) {
          assertArrayEquals(
              values(slicePart(Tensor.wrap(given), name)), values(slicePart(result, name)), name);
        }
      }
    }
  }

  @EverySpec
  void sixteenBitTensorsWork(String spec) {
    SplittableRandom random = new SplittableRandom(5);
    for (DataType type : List.of(DataType.FLOAT16, DataType.BFLOAT16)) {
      try (CodecTestExchange group = new CodecTestExchange(spec, LAYOUT, 2)) {
        for (Route route : List.of(Route.GATHER, Route.owners(0))) {
          List<Tensor> gradients =
              Stream.generate(() -> toTensor(type, gaussian(random, LAYOUT))).limit(2).toList();
          group.step(gradients, route);
          assertSameAndFinite(gradients, type + ", " + route);
        }
      }
    }
  }

  /** The huge scale is smaller for fp16, the only type that lacks the range for 1e30. */
  @EverySpec
  void zeroTinyAndHugeGradientsStayFinite(String spec) {
    SplittableRandom random = new SplittableRandom(6);
    float huge = spec.contains("fp16") ? 1e3f : 1e30f;
    try (CodecTestExchange group = new CodecTestExchange(spec, LAYOUT, 2)) {
      for (float scale : new float[] {0, Float.MIN_VALUE, 1e-38f, 1e-20f, 0, huge, 0, 1}) {
        float[] gaussian = gaussian(random, LAYOUT);
        float[] equal = new float[gaussian.length];
        for (int i = 0; i < gaussian.length; i++) {
          gaussian[i] *= scale;
          equal[i] = scale;
        }
        List<Tensor> gradients = List.of(Tensor.wrap(gaussian), Tensor.wrap(equal));
        group.step(gradients, Route.owners(0));
        assertSameAndFinite(gradients, "the scale " + scale);
      }
    }
  }

  @EverySpec
  void aGradientThatIsNotFiniteIsRefusedAndChangesNothing(String spec) {
    SplittableRandom random = new SplittableRandom(7);
    try (CodecTestExchange group = new CodecTestExchange(spec, LAYOUT, 1)) {
      group.step(gradients(random, LAYOUT, 1), Route.owners(0));
      byte[] before = group.saveState(0).toByteArray();
      for (String name : List.of("weight", "bias", "embed", "norm", "mean")) {
        Tensor gradient = Tensor.wrap(gaussian(random, LAYOUT));
        slicePart(gradient, name)
            .write(
                1, new float[] {random.nextBoolean() ? Float.NaN : Float.NEGATIVE_INFINITY}, 0, 1);
        assertThrows(
            NonFiniteException.class,
            () -> group.codec(0).begin(gradient, new StatefulCodec.StepParams(1, 1, 1, 0)),
            name);
        assertArrayEquals(before, group.saveState(0).toByteArray(), name);
      }
    }
  }

  @EverySpec
  void aDamagedChunkFailsOnlyAsCorruptAndThenChangesNothing(String spec) {
    SplittableRandom random = new SplittableRandom(8);
    try (CodecTestExchange group = new CodecTestExchange(spec, LAYOUT, 2)) {
      group.step(gradients(random, LAYOUT, 2), Route.GATHER);
      for (int chunk = 0; chunk < group.codec(0).chunks().size(); chunk++) {
        List<Frame> addends = group.received(chunk);
        byte[] bytes = addends.get(1).toByteArray();
        assertTrue(
            isRefused(group, chunk, Arrays.copyOf(bytes, bytes.length - 1)),
            "a truncated chunk is refused");
        assertTrue(
            isRefused(group, chunk, Arrays.copyOf(bytes, bytes.length + 1)),
            "a padded chunk is refused");
        for (int trial = 0; trial < 100; trial++) {
          byte[] damaged = bytes.clone();
          damaged[random.nextInt(trial % 2 == 0 ? Math.min(24, bytes.length) : bytes.length)] =
              (byte) random.nextInt();
          isRefused(group, chunk, damaged);
        }
        assertTrue(!isRefused(group, chunk, bytes), "the undamaged chunk still decodes");
      }
    }
  }

  @EverySpec
  void aRestoredGroupContinuesBitForBit(String spec) {
    SplittableRandom random = new SplittableRandom(9);
    for (int savedAfter : new int[] {0, 3}) {
      try (CodecTestExchange uninterrupted = new CodecTestExchange(spec, LAYOUT, 3);
          CodecTestExchange restored = new CodecTestExchange(spec, LAYOUT, 3)) {
        for (int step = 0; step < savedAfter; step++) {
          uninterrupted.step(gradients(random, LAYOUT, 3), Route.owners(0));
          restored.step(gradients(random, LAYOUT, 3), Route.owners(1));
        }
        restored.resume(uninterrupted);
        for (int step = 0; step < 3; step++) {
          List<Tensor> expected = gradients(random, LAYOUT, 3);
          List<Tensor> actual = copies(expected);
          uninterrupted.step(expected, Route.owners(step / 2));
          restored.step(actual, Route.owners(step / 2));
          assertArrayEquals(
              values(expected.get(0)),
              values(actual.get(0)),
              String.format(
                  Locale.ROOT, "step %d after restoring the state of step %d", step, savedAfter));
        }
      }
    }
  }

  @EverySpec
  void refusesAnotherLayoutsStateAndTensors(String spec) {
    try (CodecTestExchange ten = new CodecTestExchange(spec, layout(10), 1);
        CodecTestExchange eleven = new CodecTestExchange(spec, layout(11), 1)) {
      assertMessageContains(
          "in the checkpoint but compressed [11, 18] in the layout",
          assertThrows(CheckpointException.class, () -> eleven.resume(ten)));
      assertMessageContains(
          "1 elements but the layout has",
          assertThrows(
              IllegalArgumentException.class,
              () -> ten.step(List.of(Tensor.wrap(new float[1])), Route.GATHER)));
    }
  }

  @EverySpec
  void aCompressorWorksAloneUnlessItNeedsAReducer(String spec, @TempDir Path folder) {
    Compression compression = Compression.parse(spec);
    if (CodecSpec.parse(spec).needsReducer()) {
      assertMessageContains(
          "needs a reducer",
          assertThrows(IllegalArgumentException.class, () -> compression.compressor(LAYOUT)));
      return;
    }
    SplittableRandom random = new SplittableRandom(10);
    Path file = folder.resolve("state");
    try (Compressor uninterrupted = compression.compressor(LAYOUT);
        Compressor restored = compression.compressor(LAYOUT);
        Compressor other = compression.compressor(layout(10))) {
      uninterrupted.compress(Tensor.wrap(gaussian(random, LAYOUT)));
      uninterrupted.save(file);
      restored.restore(file);
      assertThrows(CheckpointException.class, () -> other.restore(file));
      float[] given = gaussian(random, LAYOUT);
      Tensor tensor = Tensor.wrap(given.clone());
      byte[] bytes = uninterrupted.compress(tensor).toByteArray();
      assertArrayEquals(
          bytes, restored.compress(tensor).toByteArray(), "the frame after restoring");
      for (int size :
          new int[] {
            0, 15, 16, 17, bytes.length / 2, bytes.length - 1, bytes.length + 1, bytes.length + 4
          }) {
        assertThrows(
            CorruptFrameException.class,
            () -> restored.decompress(Frame.of(Arrays.copyOf(bytes, size)), tensor),
            "size " + size);
      }
      Frame foreign = other.compress(Tensor.wrap(gaussian(random, layout(10))));
      assertMessageContains(
          "another compression or layout",
          assertThrows(CorruptFrameException.class, () -> restored.decompress(foreign, tensor)));
      assertArrayEquals(given, values(tensor), "the tensor after compressing and refusals");
      Tensor decoded = Tensor.wrap(gaussian(random, LAYOUT));
      restored.decompress(Frame.of(bytes), decoded);
      assertArrayEquals(values(slicePart(tensor, "mean")), values(slicePart(decoded, "mean")));
      assertArrayEquals(new float[3], values(slicePart(decoded, "frozen")));
      uninterrupted.decompress(Frame.of(bytes), tensor);
      assertSameAndFinite(List.of(tensor, decoded), "the sender and a receiver");
      uninterrupted.close();
      assertThrows(IllegalStateException.class, () -> uninterrupted.compress(tensor));
      assertThrows(IllegalStateException.class, () -> uninterrupted.save(file));
      assertThrows(IllegalStateException.class, () -> uninterrupted.restore(file));
    }
  }
}
