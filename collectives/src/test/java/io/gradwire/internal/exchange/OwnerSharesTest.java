package io.gradwire.internal.exchange;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class OwnerSharesTest {
  static double[] numbers(String text) {
    return Stream.of(text.split(" ")).mapToDouble(Double::parseDouble).toArray();
  }

  static double[] fractions(OwnerShares shares) {
    return IntStream.range(0, shares.memberCount())
        .mapToDouble(member -> (shares.load(member) - 1) / (shares.memberCount() - 2))
        .toArray();
  }

  @ParameterizedTest
  @CsvSource({
    "200 100 100 100, 0.7 0.1 0.1 0.1",
    "100 100 400 100, 0 0 1 0",
    "100 100 100 100, 0.25 0.25 0.25 0.25",
    "400 100 400 100, 0.5 0 0.5 0",
    "100 100 10, 0.5 0.5 0"
  })
  void sharesFollowTheLinks(String rates, String expected) {
    assertThat(fractions(OwnerShares.optimalFor(numbers(rates))))
        .containsExactly(numbers(expected), within(1e-12));
  }

  @Test
  void noOtherSharesGiveAShorterRound() {
    for (int seed = 0; seed < 300; seed++) {
      Random random = new Random(seed);
      double[] rates = random.doubles(3 + random.nextInt(8), 1, 2 + seed % 7).toArray();
      double sooner = OwnerShares.optimalFor(rates).roundTime(rates) * (1 - 1e-9);
      double ownable = 0;
      boolean addendsFit = true;
      for (double rate : rates) {
        addendsFit &= sooner * rate >= 1;
        ownable += (sooner * rate - 1) / (rates.length - 2);
      }
      assertThat(addendsFit && ownable >= 1).as("seed %d", seed).isFalse();
    }
  }

  @Test
  void rangesCoverTheTensorAndContainTheirProbeTurns() {
    long length = 5_000_000_003L;
    TensorPartition probe =
        new TensorPartition(OwnerShares.optimalFor(1, 1, 9, 1, 1), List.of(4, 0), 1000);

    assertThat(probe.rangeBounds(length))
        .containsExactly(0, 1000, 1000, length - 1000, length - 1000, length);
    assertThat(OwnerShares.equal(4).rangeBounds(9)).containsExactly(0, 3, 6, 9, 9);
  }
}
