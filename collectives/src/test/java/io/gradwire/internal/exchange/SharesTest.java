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

class SharesTest {
  static double[] numbers(String text) {
    return Stream.of(text.split(" ")).mapToDouble(Double::parseDouble).toArray();
  }

  static double[] fractions(Shares shares) {
    return IntStream.range(0, shares.members()).mapToDouble(shares::of).toArray();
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
    assertThat(fractions(Shares.following(numbers(rates))))
        .containsExactly(numbers(expected), within(1e-12));
  }

  @Test
  void noOtherSharesEndARoundSooner() {
    for (int seed = 0; seed < 300; seed++) {
      Random random = new Random(seed);
      double[] rates = random.doubles(3 + random.nextInt(8), 1, 2 + seed % 7).toArray();
      double sooner = Shares.following(rates).time(rates) * (1 - 1e-9);
      double ownable = 0;
      boolean termsFit = true;
      for (double rate : rates) {
        termsFit &= sooner * rate >= 1;
        ownable += (sooner * rate - 1) / (rates.length - 2);
      }
      assertThat(termsFit && ownable >= 1).as("seed %d", seed).isFalse();
    }
  }

  @Test
  void rangesCoverTheTensorAndHoldTheirTurns() {
    long length = 5_000_000_003L;
    Division survey = new Division(Shares.following(1, 1, 9, 1, 1), List.of(4, 0), 1000);

    assertThat(survey.cut(length))
        .containsExactly(0, 1000, 1000, length - 1000, length - 1000, length);
    assertThat(Shares.equal(4).cut(9)).containsExactly(0, 3, 6, 9, 9);
  }
}
