package io.gradwire.training.internal.local;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.training.adapter.OptimizerTraits;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class LocalSgdSettingsTest {
  private static final OptimizerTraits ADAM = OptimizerTraits.adaptive(0.9);

  private static LocalSgdSettings derive(
      String spec, long length, OptimizerTraits optimizer, int workers) {
    return LocalSgdSettings.derive(
        Compression.parse(spec), Layout.flat(length), optimizer, workers);
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "local | 2000000 | false | 2 |"
            + " density=0.0024,bits=2,keep=0.8,decay=1,lead=0,rate=1,exchange=gather,drift=0.012",
        "local | 2000000 | false | 8 | density=0.0096,merged=0.0096,exchange=owners",
        "local:density=0.001 | 2000000 | false | 2 | drift=0.001,overlap=true",
        "local:keep=0.5 | 2000000 | false | 2 | drift=off",
        "local:overlap=true | 2000000 | false | 2 | drift=off",
        "local:every=2 | 2000000 | false | 2 | drift=off",
        "local | 1000000 | true | 8 | density=0.05,keep=0.64,decay=0.98,lead=7.2,rate=auto",
        "local | 25000000 | true | 2 | density=0.012,decay=0.9928,drift=off",
        "local | 2000000 | true | 1 | keep=1,decay=1,lead=0",
        "local | 2570 | true | 2 | density=0.5,keep=1,lead=2",
        "local | 100000 | false | 2 | density=0.0204",
        "local:every=5 | 2000000 | true | 2 | lead=0",
        "local:density=1 | 2000000 | true | 8 | bits=4,keep=1,decay=1,lead=0,exchange=auto",
        "local:density=0.0001 | 2000000 | true | 2 | decay=0.99994",
        "local:saving=500 | 133000 | true | 32 | every=5"
      })
  void autoOptionsFollowTheModelTheOptimizerAndTheGroup(
      String spec, long length, boolean adaptive, int workers, String expected) {
    Map<String, String> derived =
        derive(spec, length, adaptive ? ADAM : OptimizerTraits.sgd(0.9), workers)
            .compression()
            .options();

    assertThat(derived.entrySet().stream().map(Object::toString)).contains(expected.split(","));
  }

  @Test
  void optionsThatAreSpeltOutStayAndDerivingAgainChangesNothing() {
    String spelt =
        "every=3,density=0.00001,merged=0.1,bits=8,warmup=7,keep=0.25,decay=0.5,lead=1,rate=1.4,exchange=gather,overlap=false,drift=0.5,window=7";
    LocalSgdSettings settings = derive("local:" + spelt, 1000, ADAM, 8);
    Compression derived = derive("local:saving=80", 1_000_000, ADAM, 8).compression();

    assertThat(settings.compression()).isEqualTo(Compression.parse("local:" + spelt));
    assertThat(settings.rate(8, 1000)).isEqualTo(1.4);
    assertThat(derive(derived.toString(), 1_000_000, ADAM, 8).compression()).isEqualTo(derived);
  }

  @Test
  void anAdaptiveOptimizersRateRisesFromOneWithTheContributors() {
    LocalSgdSettings settings = derive("local", 1_000_000, ADAM, 32);

    assertThat(settings.rate(32, 0)).isEqualTo(1);
    assertThat(settings.rate(32, 10_000)).isCloseTo(3, within(1e-9));
    assertThat(settings.rate(8, 10_000)).isCloseTo(2.2, within(1e-9));
    assertThat(derive("local:every=4", 1_000_000, ADAM, 32).rate(32, 10_000))
        .isCloseTo(1.5, within(1e-9));
    assertThat(settings.rate(1, 10_000)).isEqualTo(1);
  }

  @Test
  void aSavingThatTheHeadersRuleOutIsRefusedWithARemedy() {
    assertThatThrownBy(() -> derive("local:saving=1000,every=1", 10_000, ADAM, 8))
        .hasMessageContainingAll("cannot save 1000 times", "leave out every");
    assertThatThrownBy(() -> derive("local:saving=50; *=int8", 10_000, ADAM, 8))
        .hasMessageContaining("these rules leave none");
  }
}
