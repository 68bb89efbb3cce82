package io.gradwire.compress;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.CodecCheckpointHeader;
import io.gradwire.compress.internal.codec.CodecChunk;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Saving and restoring a codec's residuals, and adding them to another codec's. */
class CodecStateTest {
  private static final String DGC = "dgc:momentum=0.5,density=0.25,bits=32";
  private static final Layout AB = Layout.builder().add("a", 2).add("b", 2).build();

  @TempDir Path folder;

  private static StatefulCodec codec(String spec, Layout layout) {
    return CodecSpec.parse(spec).codec(layout, new KernelChoice("scalar", 1));
  }

  private static CheckpointWriter writer(StatefulCodec codec) {
    CheckpointWriter out = new CheckpointWriter("compressor");
    codec.save(out);
    return out;
  }

  private static byte[] bytes(StatefulCodec codec) {
    return writer(codec).toFrame().toByteArray();
  }

  private static CheckpointEntryReader open(CheckpointWriter writer) {
    return CheckpointEntryReader.of(writer.toFrame(), "compressor", "the state");
  }

  private static float[] entry(StatefulCodec codec, String name, int length) {
    float[] values = new float[length];
    open(writer(codec)).read(name, Tensor.wrap(values));
    return values;
  }

  /** The entries of {@link #DGC} on {@link #AB}, before any tensor. */
  private static CheckpointWriter withoutTensors(long steps) {
    CheckpointWriter out = new CheckpointWriter("compressor");
    new CodecCheckpointHeader(CodecSpec.parse(DGC), AB).save(out);
    return out.put("codec/steps", steps);
  }

  private void assertRefused(StatefulCodec codec, CheckpointWriter writer, String... words) {
    Path file = folder.resolve("foreign");
    writer.save(file);
    byte[] before = bytes(codec);
    assertThatThrownBy(() -> codec.restore(file))
        .isInstanceOf(CheckpointException.class)
        .hasMessageStartingWith(file.toString())
        .hasMessageContainingAll(words);
    assertThatThrownBy(() -> codec.requireCompatible(open(writer))).hasMessageContainingAll(words);
    assertThatThrownBy(() -> codec.absorb(open(writer), 1)).hasMessageContainingAll(words);
    assertThat(bytes(codec)).isEqualTo(before);
  }

  @Test
  void residualsFollowTheirNamesWhenPartsAndOptionsChange() {
    Layout ba = Layout.builder().add("b", 2).add("a", 2).build();
    try (StatefulCodec saver = codec("topk:density=0.25", AB);
        StatefulCodec other = codec("topk:density=1,bits=16,scope=tensor,clip=9,warmup=5", ba)) {
      TestTensors.step(saver, 1, 2, 3, 4);
      TestTensors.step(other, 0.1f, 0.2f, 0.3f, 0.4f);
      saver.save(folder.resolve("state"));
      other.restore(folder.resolve("state"));
      assertThat(TestTensors.step(other, 0, 0, 0, 0)).containsExactly(3, 0, 1, 2);
    }
  }

  @Test
  void everyFlippedByteAndEveryTruncationIsRefusedAndChangesNothing() throws IOException {
    Path file = folder.resolve("state");
    try (StatefulCodec codec = codec(DGC, AB)) {
      TestTensors.step(codec, 1, 2, 3, 4);
      byte[] good = bytes(codec);
      TestTensors.step(codec, 4, 3, 2, 1);
      byte[] before = bytes(codec);
      for (int at = 0; at < good.length; at++) {
        byte[] flipped = good.clone();
        flipped[at] ^= (byte) (2 << at % 7);
        Files.write(file, flipped);
        assertThatThrownBy(() -> codec.restore(file), "byte %d", at)
            .isInstanceOf(CheckpointException.class)
            .hasMessageStartingWith(file.toString())
            .hasMessageContaining(at < 8 ? "not a gradwire" : at < 12 ? "too new" : "damaged");
        Files.write(file, Arrays.copyOf(good, at));
        assertThatThrownBy(() -> codec.restore(file), "%d bytes", at)
            .isInstanceOf(CheckpointException.class)
            .hasMessageStartingWith(file.toString())
            .hasMessageContaining("cut short");
      }
      assertThat(bytes(codec)).isEqualTo(before);
    }
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "topk | topk:",
        "dgc:momentum=0.9 | momentum=0.9",
        "dgc:momentum=0 | momentum=0,",
        "dgc:momentum=0.5,nesterov=true | nesterov=true"
      })
  void anotherCodecOrMomentumIsRefused(String spec, String named) {
    try (StatefulCodec saver = codec(spec, AB);
        StatefulCodec codec = codec(DGC, AB)) {
      TestTensors.step(codec, 1, 2, 3, 4);
      assertRefused(codec, writer(saver), named, "momentum=0.5,nesterov=auto");
      assertRefused(
          codec, new CheckpointWriter("compressor").put("codec/spec", "future:x=1"), "future");
    }
  }

  @Test
  void otherPartsAreRefusedByName() {
    try (StatefulCodec codec = codec(DGC, AB);
        StatefulCodec fewer = codec(DGC, Layout.builder().add("a", 2).build());
        StatefulCodec more =
            codec(DGC, Layout.builder().add("a", 2).add("b", 2).add("c", 3).build());
        StatefulCodec shape = codec(DGC, Layout.builder().add("a", 2).add("b", 1, 2).build());
        StatefulCodec kind =
            codec(DGC, Layout.builder().add("a", 2).add("b", Layout.Kind.DENSE, 2).build())) {
      TestTensors.step(codec, 1, 2, 3, 4);
      assertRefused(codec, writer(fewer), "\"b\" is missing from the checkpoint");
      assertRefused(codec, writer(more), "\"c\" is compressed [3]", "missing from the layout");
      assertRefused(codec, writer(shape), "\"b\" is compressed [1, 2]", "but compressed [2]");
      assertRefused(codec, writer(kind), "\"b\" is dense [2]", "but compressed [2]");
    }
  }

  @Test
  void impossibleStateIsRefusedEvenUnderAGoodChecksum() {
    Tensor good = Tensor.wrap(new float[] {1, 2});
    try (StatefulCodec codec = codec(DGC, AB)) {
      TestTensors.step(codec, 1, 2, 3, 4);
      for (float bad : new float[] {Float.NaN, Float.NEGATIVE_INFINITY}) {
        CheckpointWriter state = withoutTensors(1).put("residual/a", good).put("velocity/a", good);
        state.put("residual/b", good).put("velocity/b", Tensor.wrap(new float[] {bad, 1}));
        assertRefused(codec, state, "\"velocity/b\" holds NaN or infinity");
      }
      assertRefused(codec, withoutTensors(1).put("residual/a", good), "no entry \"velocity/a\"");
      assertRefused(codec, withoutTensors(1).put("velocity/a", good), "no state", "velocity/a");
      assertRefused(codec, withoutTensors(1).put("residual/a", good.slice(0, 1)), "1 elements");
      assertRefused(codec, withoutTensors(-1), "-1 steps");
    }
  }

  @Test
  void absorbingAddsTheSavedResidualWithoutLoss() {
    Random random = new Random(6);
    int length = 600_001;
    try (StatefulCodec leaver = codec(DGC, Layout.flat(length));
        StatefulCodec heir = codec(DGC, Layout.flat(length))) {
      TestTensors.step(leaver, TestTensors.gaussian(random, length));
      TestTensors.step(heir, TestTensors.gaussian(random, length));
      for (String name : new String[] {"residual/flat", "velocity/flat"}) {
        float[] expected = entry(heir, name, length);
        float[] handed = entry(leaver, name, length);
        for (int i = 0; i < length; i++) {
          expected[i] += 0.3f * handed[i];
        }
        heir.absorb(open(writer(leaver)), 0.3f);
        assertThat(Arrays.mismatch(entry(heir, name, length), expected)).as(name).isEqualTo(-1);
      }
    }
  }

  @Test
  void neitherAbsorbingNorTheStepAfterItCanOverflow() {
    try (StatefulCodec codec = codec("topk:density=0.25", AB)) {
      TestTensors.step(codec, 3e38f, 2e38f, 0, 0);
      byte[] before = bytes(codec);
      CheckpointEntryReader state = open(writer(codec));
      assertThatThrownBy(() -> codec.absorb(state, 1))
          .isInstanceOf(CheckpointException.class)
          .hasMessageContaining("overflow");
      assertThatThrownBy(() -> codec.absorb(state, Float.NaN)).hasMessageContaining("scale");
      assertThat(bytes(codec)).isEqualTo(before);

      codec.reset();
      assertThatThrownBy(() -> codec.absorb(state, -2)).hasMessageContaining("overflow");
      codec.absorb(state, 1);
      assertThat(bytes(codec)).isEqualTo(before);
      assertThatThrownBy(() -> TestTensors.step(codec, 0, 2e38f, 0, 0))
          .isInstanceOf(NonFiniteException.class);
    }
  }

  @Test
  void stateThatWasNeverAllocatedIsNeitherSavedNorAllocated() {
    try (StatefulCodec huge = codec("dgc:momentum=0.9,density=1e-9", Layout.flat(1L << 40))) {
      huge.absorb(open(writer(huge)), 1);
      assertThat(open(writer(huge)).names())
          .containsExactly("codec/spec", "part/flat", "codec/steps");
      assertThat(huge.maxStateBytes()).isGreaterThan(8L << 40);
    }
  }

  @Test
  void theBoundOnStateIsReachedAfterAStepWithAMerge() {
    Layout layout = Layout.builder().add("größe", 3).add("m", Layout.Kind.STATISTIC, 1).build();
    try (StatefulCodec codec = codec(DGC, layout)) {
      long bound = codec.maxStateBytes();
      CodecChunk chunk = codec.chunks().get(0);
      List<PagedFrame> addends = List.of(new PagedFrame(), new PagedFrame());
      for (int step = 0; step < 2; step++) {
        codec.begin(
            Tensor.wrap(new float[] {1, 9 * step, 0, 4}), new StatefulCodec.StepParams(0, 1, 1, 0));
        chunk.encode(addends.get(step));
      }
      codec.beginAttempt(0, 0, Tensor.wrap(new float[4]));
      chunk.merge(addends, SumCoefficients.mean(2), 2, new PagedFrame());
      codec.commit();
      assertThat(bytes(codec).length - new CheckpointWriter("compressor").size()).isEqualTo(bound);
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"topk", "int4"})
  void longOwnerResidualsKeepTheirPlacesUnderAnyWorldSize(String spec) {
    // The second part starts in the middle of a stripe, and is read in several pieces.
    Layout layout = Layout.builder().add("a", 1_003).add("b", 600_001).build();
    float[] values = TestTensors.gaussian(new Random(7), 600_001);
    CheckpointWriter saved = new CheckpointWriter("compressor");
    new CodecCheckpointHeader(CodecSpec.parse(spec), layout).save(saved);
    saved.put("codec/steps", 0).put("carry/b", Tensor.wrap(values));
    KernelChoice scalar = new KernelChoice("scalar", 1);
    try (StatefulCodec codec = CodecSpec.parse(spec).codec(layout, scalar, 5);
        StatefulCodec ofThree = CodecSpec.parse(spec).codec(layout, scalar, 3)) {
      codec.absorb(open(saved), 1);
      assertThat(Arrays.mismatch(entry(codec, "carry/b", values.length), values)).isEqualTo(-1);
      assertThat(open(writer(codec)).has("carry/a")).isFalse();

      // A rank that merges nothing moves its owner residual to its own residual.
      ofThree.absorb(open(writer(codec)), 1);
      ofThree.commit();
      assertThat(Arrays.mismatch(entry(ofThree, "residual/b", values.length), values))
          .isEqualTo(-1);
      assertThat(open(writer(ofThree)).has("carry/b")).isFalse();
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {DGC, "int2", "int2; b=topk"})
  void aResetCanBeUndone(String spec) {
    try (StatefulCodec codec = codec(spec, AB)) {
      byte[] fresh = bytes(codec);
      TestTensors.step(codec, 1, 2, 3, 4);
      byte[] used = bytes(codec);
      Runnable undo = codec.reset();
      assertThat(bytes(codec)).isEqualTo(fresh).isNotEqualTo(used);
      undo.run();
      assertThat(bytes(codec)).isEqualTo(used);
    }
  }

  /** Never regenerate the file: it stands for checkpoints that users have saved. */
  @Test
  void aVersionOneFileStillRestores() throws IOException {
    Path file = folder.resolve("old");
    try (InputStream in = CodecStateTest.class.getResourceAsStream("compressor-v1.ckpt")) {
      Files.copy(in, file);
    }
    Layout layout = Layout.builder().add("w", 2, 2).add("b", Layout.Kind.DENSE, 1).build();
    try (Compressor compressor = codec("dgc:momentum=0.5,density=1,bits=32", layout)) {
      compressor.restore(file);
      // The file holds v = (1, -2, 0, 4, 0) and u = (1, -2, 8, 4, 3), and this sends v + u/2.
      assertThat(TestTensors.step(compressor, 0, 0, 0, 0, 0)).containsExactly(1.5f, -3, 4, 6, 1.5f);
    }
  }
}
