package io.gradwire.compress;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class CompressionTest {
  @Test
  void spellsOutEveryOption() {
    assertThat(Compression.parse("none")).hasToString("none");
    assertThat(Compression.parse("dgc"))
        .hasToString(
            "dgc:density=0.002,bits=4,momentum=auto,nesterov=auto,masking=false,clip=off,warmup=0,scope=layout,exchange=auto");
    assertThat(Compression.parse("topk"))
        .hasToString("topk:density=0.01,bits=32,clip=off,warmup=0,scope=layout,exchange=auto");
    assertThat(
            Compression.parse(
                " DGC: density = 0.1%,"
                    + " bits=16,momentum=.9,masking=true,clip=2.5,warmup=1e2,scope=tensor "))
        .hasToString(
            "dgc:density=0.001,bits=16,momentum=0.9,nesterov=auto,masking=true,clip=2.5,warmup=100,scope=tensor,exchange=auto");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {"none", "topk:density=1e-7", "dgc", "dgc:nesterov=true,momentum=0,clip=1e-9"})
  void parsesItsOwnText(String spec) {
    Compression compression = Compression.parse(spec);
    assertThat(Compression.parse(compression.toString()))
        .isEqualTo(compression)
        .hasSameHashCodeAs(compression);
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "dcg | did you mean dgc?",
        "'' | one of the names none, topk, dgc",
        "dgc,density=0.1 | write name:key=value",
        "dgc:densty=0.1 | did you mean density?",
        "dgc:density=2 | density is 2, but must be above 0",
        "dgc:density=0 | density is 0, but",
        "dgc:density=NaN | density is nan, but",
        "dgc:density=0,1 | \"1\" is not key=value",
        "dgc:density=0.1f | density is 0.1f, but",
        "dgc: | is not key=value",
        "dgc:bits=3 | one of 32, 16, 8, 4, 2",
        "dgc:bits=4,bits=8 | given twice",
        "dgc:momentum=1 | below 1",
        "dgc:warmup=1.5 | whole number",
        "dgc:clip=-1 | a norm above 0",
        "dgc:clip=1e999 | a norm above 0",
        "dgc:masking=yes | one of true, false",
        "topk:momentum=0.9 | topk has no option \"momentum\"",
        "none:density=1 | it takes none"
      })
  void aBadSpecNamesTheCauseAndTheRemedy(String spec, String message) {
    assertThatThrownBy(() -> Compression.parse(spec))
        .isInstanceOf(IllegalArgumentException.class)
        .hasMessageContaining(message);
  }

  @Test
  void dgcMustBeToldItsMomentum() {
    assertThatThrownBy(() -> TestTensors.compressor("dgc", 10))
        .hasMessageContaining("dgc:momentum=0.9");
    assertThat(Compression.parse("dgc").with("momentum", "0.5"))
        .isEqualTo(Compression.parse("dgc:momentum=0.5"));
  }
}
