package io.gradwire.compress;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class RulesTest {
  private static final Layout LAYOUT =
      Layout.builder().add("embed.W", 4).add("LayerNorm.gain", 2).add("out.W", 4).build();
  private static final float[] GRADIENT = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10};

  @Test
  void theFirstRuleThatMatchesTakesAPart() {
    try (Compressor compressor =
        Compression.parse("topk:density=0.25; *Norm*=none; e?bed*=topk:density=0.5")
            .compressor(LAYOUT)) {
      assertThat(TestTensors.step(compressor, GRADIENT))
          .containsExactly(0, 0, 3, 4, 5, 6, 0, 0, 0, 10);
    }
    try (Compressor compressor =
        Compression.parse("none; out.W=none; *.W=topk").compressor(LAYOUT)) {
      assertThat(TestTensors.step(compressor, GRADIENT))
          .containsExactly(0, 0, 0, 4, 5, 6, 7, 8, 9, 10);
    }
  }

  @Test
  void withRuleAndParseGiveEqualCompressions() {
    Compression built =
        Compression.parse("topk").withRule("*Norm*", Compression.parse("none")).with("bits", "8");
    assertThat(built)
        .isEqualTo(Compression.parse("TOPK:bits=8 ;*Norm* = None"))
        .isEqualTo(Compression.parse(built.toString()))
        .isNotEqualTo(Compression.parse("topk:bits=8; *norm*=none"));
    assertThat(built.name()).isEqualTo("topk");
    assertThat(built.toString()).endsWith("; *Norm*=none");
  }

  @Test
  void underDgcEveryPartGetsTheMomentum() {
    Compression open =
        Compression.parse("dgc:density=1,bits=32; *Norm*=none; out*=dgc:density=1,bits=32");
    try (Compressor compressor =
        open.with("momentum", "0.9").with("momentum", "0.5").compressor(LAYOUT)) {
      TestTensors.step(compressor, GRADIENT);
      assertThat(TestTensors.step(compressor, new float[10]))
          .containsExactly(0.5f, 1, 1.5f, 2, 2.5f, 3, 3.5f, 4, 4.5f, 5);
    }
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "topk; *norm*=none | matches no part (did you mean LayerNorm.gain?)",
        "topk; out.V=none | (did you mean out.W?)",
        "topk; *=none; out*=topk | earlier rules take all",
        "topk; none | is not a rule",
        "topk; | is not a rule",
        "topk; out*=tpok | did you mean topk?",
        "dgc:momentum=0.9; out*=topk | use only dgc and none",
        "none; out*=dgc:momentum=0.9 | start with dgc",
        "dgc:momentum=0.9; out*=dgc:momentum=0.5 | all parts share",
        "none; out*=powersgd | needs a reducer"
      })
  void aBadRuleNamesTheCauseAndTheRemedy(String spec, String message) {
    assertThatThrownBy(() -> Compression.parse(spec).compressor(LAYOUT))
        .isInstanceOf(IllegalArgumentException.class)
        .hasMessageContaining(message);
  }

  @Test
  void anOverflowInOneCodecLeavesTheOthersAsTheyWere() {
    try (Compressor compressor = Compression.parse("topk; *Norm*=topk").compressor(LAYOUT)) {
      TestTensors.step(compressor, 0, 0, 0, 0, 3e38f, 3e38f, 0, 0, 0, 0);
      assertThatThrownBy(() -> TestTensors.step(compressor, 1, 1, 1, 1, 0, 3e38f, 1, 1, 1, 1))
          .isInstanceOf(NonFiniteException.class);
      assertThat(TestTensors.step(compressor, new float[10]))
          .containsExactly(0, 0, 0, 0, 0, 3e38f, 0, 0, 0, 0);
    }
  }

  @Test
  void aCheckpointSurvivesANewDensityButNotAPartMovingToAnotherCodec(@TempDir Path folder) {
    Path file = folder.resolve("state");
    try (Compressor saved = Compression.parse("none; out*=topk").compressor(LAYOUT);
        Compressor denser = Compression.parse("none; out.W=topk:density=1").compressor(LAYOUT);
        Compressor moved = Compression.parse("none; embed*=topk").compressor(LAYOUT)) {
      TestTensors.step(saved, GRADIENT);
      saved.save(file);
      denser.restore(file);
      assertThat(TestTensors.step(denser, new float[10]))
          .containsExactly(0, 0, 0, 0, 0, 0, 7, 8, 9, 0);
      assertThatThrownBy(() -> moved.restore(file))
          .isInstanceOf(CheckpointException.class)
          .hasMessageContaining("out.W");
    }
  }
}
