package io.gradwire.compress.internal.codec.elementwise;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.TestTensors;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.CodecChunk;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Groups of ranks that exchange the chunks of stateless codecs through owners, with no network. */
class ElementwiseCodecTest {
  private static final int W = 24_001;
  private static final int V = 700;
  private static final Layout LAYOUT =
      Layout.builder()
          .add("w", W)
          .add("v", V)
          .add("frozen", Layout.Kind.FROZEN, 3)
          .add("bias", Layout.Kind.DENSE, 7)
          .add("mean", Layout.Kind.STATISTIC, 5)
          .build();
  private static final int LENGTH = (int) LAYOUT.length();
  private static final int RANKS = 3;

  private static StatefulCodec codec(String spec, Layout layout) {
    return codec(spec, layout, 1);
  }

  private static StatefulCodec codec(String spec, Layout layout, int worldSize) {
    return CodecSpec.parse(spec).codec(layout, new KernelChoice("scalar", 1), worldSize);
  }

  private static float[] gradient(int step, int rank) {
    SplittableRandom random = new SplittableRandom(100L * step + rank);
    float[] values = new float[LENGTH];
    for (int i = 0; i < LENGTH; i++) {
      values[i] = random.nextFloat() - random.nextFloat();
    }
    values[W + V] = Float.NaN;
    return values;
  }

  private static CheckpointEntryReader state(StatefulCodec codec) {
    return CheckpointEntryReader.of(bytes(codec), "test", "the state");
  }

  private static Frame bytes(StatefulCodec codec) {
    CheckpointWriter writer = new CheckpointWriter("test");
    codec.save(writer);
    assertThat(writer.size() - new CheckpointWriter("test").size())
        .isLessThanOrEqualTo(codec.maxStateBytes());
    return writer.toFrame();
  }

  private static float[] entry(StatefulCodec codec, String name, int length) {
    float[] values = new float[length];
    try (CheckpointEntryReader in = state(codec)) {
      if (in.has(name)) {
        in.read(name, Tensor.wrap(values));
      }
    }
    return values;
  }

  private static final class Group {
    final List<StatefulCodec> codecs;

    final PagedFrame[][] addends;
    final Random order;

    Group(String spec, int seed) {
      codecs = Stream.generate(() -> codec(spec, LAYOUT, RANKS)).limit(RANKS).toList();
      addends = new PagedFrame[codecs.get(0).chunks().size()][RANKS];
      order = new Random(seed);
    }

    List<Integer> shuffled() {
      List<Integer> chunks = new ArrayList<>(IntStream.range(0, addends.length).boxed().toList());
      Collections.shuffle(chunks, order);
      return chunks;
    }

    void encode(int step, float scale) {
      for (int rank = 0; rank < RANKS; rank++) {
        codecs
            .get(rank)
            .begin(
                Tensor.wrap(gradient(step, rank)),
                new StatefulCodec.StepParams(step, scale, RANKS, rank));
        for (int chunk : shuffled()) {
          addends[chunk][rank] = new PagedFrame();
          codecs.get(rank).chunks().get(chunk).encode(addends[chunk][rank]);
        }
      }
    }

    /** An owner merges two addends, as inside a site, and then that sum with the third. */
    float[] attempt(int step, int firstOwner) {
      float[] result = new float[LENGTH];
      IntStream.range(0, RANKS)
          .forEach(rank -> codecs.get(rank).beginAttempt(step, rank, Tensor.wrap(result)));
      for (int chunk : shuffled()) {
        CodecChunk owner = codecs.get((firstOwner + chunk) % RANKS).chunks().get(chunk);
        PagedFrame two = new PagedFrame();
        PagedFrame all = new PagedFrame();
        owner.merge(List.of(addends[chunk][0], addends[chunk][1]), SumCoefficients.mean(2), 2, two);
        owner.merge(
            List.of(two, addends[chunk][2]), SumCoefficients.mean(new double[] {2, 1}, 3), 3, all);
        assertThat(all.size()).isLessThanOrEqualTo(owner.maxBytes(step));
        codecs.get(0).chunks().get(chunk).decodeAndSum(List.of(all), SumCoefficients.mean(1));
      }
      return result;
    }

    float[] step(int step, float scale, int firstOwner) {
      encode(step, scale);
      float[] result = attempt(step, firstOwner);
      codecs.forEach(StatefulCodec::commit);
      return result;
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"bf16:feedback=true", "int4", "int2:rounding=stochastic", "sign"})
  void outputsAndResidualsAddUpToTheInputs(String spec) {
    Group group = new Group(spec, 1);
    double[] unsent = new double[LENGTH];
    for (int step = 0; step < 4; step++) {
      float scale = step == 1 ? 0.25f : 1;
      for (int rank = 0; rank < RANKS; rank++) {
        float[] input = gradient(step, rank);
        Arrays.setAll(unsent, i -> unsent[i] + (i < LENGTH - 5 ? scale : 1.0) * input[i] / RANKS);
      }
      // The owners change once, which moves their owner residuals to their own residuals.
      float[] result = group.step(step, scale, step / 2);
      Arrays.setAll(unsent, i -> unsent[i] - result[i]);
    }
    for (StatefulCodec codec : group.codecs) {
      for (String kind : List.of("residual/", "carry/")) {
        float[] w = entry(codec, kind + "w", W);
        float[] v = entry(codec, kind + "v", V);
        Arrays.setAll(unsent, i -> unsent[i] - (i < W ? w[i] : i < W + V ? v[i - W] : 0) / RANKS);
      }
    }
    Arrays.fill(unsent, W + V, W + V + 3, 0);
    assertThat(Arrays.stream(unsent).map(Math::abs).max().orElseThrow()).isCloseTo(0, within(1e-5));
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "int8", "int4:rounding=stochastic"})
  void neitherTheOrderNorAnAbandonedAttemptNorARestoreChangesABit(String spec) {
    Group plain = new Group(spec, 1);
    Group troubled = new Group(spec, 2);
    for (int step = 0; step < 3; step++) {
      float[] expected = plain.step(step, 1, 0);
      troubled.encode(step, 1);
      troubled.attempt(step, step);
      assertThat(Arrays.mismatch(troubled.attempt(step, 0), expected)).isEqualTo(-1);
      troubled.codecs.forEach(StatefulCodec::commit);
      for (int rank = 0; rank < RANKS; rank++) {
        StatefulCodec codec = troubled.codecs.get(rank);
        try (CheckpointEntryReader in = state(codec)) {
          codec.reset();
          codec.absorb(in, 1);
        }
        assertThat(
                Arrays.mismatch(
                    bytes(codec).toByteArray(), bytes(plain.codecs.get(rank)).toByteArray()))
            .isEqualTo(-1);
      }
    }
  }

  @Test
  void anOwnerResidualLoadsUnderAnotherWorldSizeAndOrderOfParts() {
    Group group = new Group("int4", 1);
    group.step(0, 1, 0);
    float[] half = entry(group.codecs.get(0), "carry/w", W);
    long held = IntStream.range(0, W).filter(i -> half[i] != 0).count();
    assertThat(held).as("only its own pieces").isBetween(W / 4L, W / 2L);
    IntStream.range(0, W).forEach(i -> half[i] /= 2);

    Layout.Builder reversed = Layout.builder();
    for (int i = LAYOUT.parts().size() - 1; i >= 0; i--) {
      Layout.Part part = LAYOUT.parts().get(i);
      reversed.add(part.name(), part.kind(), part.length());
    }
    try (StatefulCodec heir = codec("int4:block=64", reversed.build(), 7);
        StatefulCodec stateless = codec("int4:feedback=false", LAYOUT);
        CheckpointEntryReader in = state(group.codecs.get(0))) {
      heir.absorb(in, 0.5f);

      assertThat(Arrays.mismatch(entry(heir, "carry/w", W), half)).isEqualTo(-1);
      assertThatThrownBy(() -> stateless.absorb(in, 1)).hasMessageContaining("no state that");
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "lz4"})
  void aLosslessMergeOfHalvesKeepsItsSumInFloats(String spec) {
    StatefulCodec codec = codec(spec, Layout.flat(500), 2);
    CodecChunk chunk = codec.chunks().get(0);
    List<PagedFrame> addends = List.of(new PagedFrame(), new PagedFrame(), new PagedFrame());
    for (int rank = 0; rank < 2; rank++) {
      Tensor halves = TestTensors.direct(500, DataType.BFLOAT16);
      halves.write(7, new float[] {rank == 0 ? 1024 : 1}, 0, 1);
      codec.begin(halves, new StatefulCodec.StepParams(0, 1, 2, rank));
      chunk.encode(addends.get(rank));
    }
    float[] out = new float[500];
    codec.beginAttempt(0, 0, TestTensors.direct(500, DataType.BFLOAT16));
    chunk.merge(addends.subList(0, 2), SumCoefficients.mean(2), 2, addends.get(2));
    codec.beginAttempt(0, 0, Tensor.wrap(out));
    chunk.decodeAndSum(addends.subList(2, 3), SumCoefficients.mean(1));
    assertThat(out[7]).isEqualTo(512.5f);
  }

  @ParameterizedTest
  @ValueSource(strings = {"fp16", "bf16", "int8:feedback=false", "sign"})
  void whatIsNotFiniteIsRefusedOnBothSides(String spec) {
    StatefulCodec codec = codec(spec, Layout.flat(3), 2);
    Tensor bad = Tensor.wrap(new float[] {1, 2, Float.POSITIVE_INFINITY});
    assertThatThrownBy(() -> codec.begin(bad, new StatefulCodec.StepParams(0, 1, 2, 0)))
        .isInstanceOf(NonFiniteException.class);
    PagedFrame addend = new PagedFrame();
    CodecSpec.parse(spec)
        .statelessCodec(new KernelChoice("scalar", 1).open())
        .encode(bad, 1, null, 0, addend);
    codec.beginAttempt(0, 0, bad);
    assertThatThrownBy(
            () -> codec.chunks().get(0).decodeAndSum(List.of(addend), SumCoefficients.mean(1)))
        .isInstanceOf(CorruptAddendException.class);
  }

  @Test
  void onlyAGradientThatCouldOverflowTheResidualIsRefused() {
    Tensor huge = Tensor.wrap(new float[] {3e38f, 0});
    try (StatefulCodec exact = codec("int8", Layout.flat(2));
        StatefulCodec coarse = codec("sign", Layout.flat(2))) {
      IntStream.range(0, 5).forEach(step -> exact.compress(huge));
      coarse.compress(huge);
      byte[] before = bytes(coarse).toByteArray();
      assertThatThrownBy(() -> coarse.compress(huge)).hasMessageContaining("could overflow");
      assertThat(bytes(coarse).toByteArray()).isEqualTo(before);
    }
  }

  @ParameterizedTest
  @CsvSource({
    "none, 100, 4, 1, 400, 400",
    "none, 2000000, 7, 245, 16384, 32768",
    "int4, 2000000, 12, 36, 16384, 32768",
    "none, 3000000000, 5, 45780, 200000, 262144",
    "sign, 3000000000, 5, 11445, 30000, 36864"
  })
  void chunksAreEvenInSizeAndAmongOwners(
      String spec, long length, int world, int count, long least, long most) {
    StatefulCodec codec = codec(spec, Layout.flat(length), world);
    assertThat(codec.chunks().size()).isEqualTo(count);
    var sizes = codec.chunks().stream().mapToLong(chunk -> chunk.maxBytes(0)).summaryStatistics();
    assertThat(sizes.getMin()).isGreaterThanOrEqualTo(least);
    assertThat(sizes.getMax()).isLessThanOrEqualTo(most);
    assertThat(sizes.getSum()).isEqualTo(codec.estimatedBytes(0, DataType.FLOAT32));
  }
}
