package io.gradwire.internal.exchange;

import static io.gradwire.internal.exchange.SharesTest.fractions;
import static io.gradwire.internal.exchange.SharesTest.numbers;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.function.IntToDoubleFunction;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Tests the choice of shares in a simulated group whose rounds take exactly the time that its links allow. */
class AllotmentTest {
  private static final class Group {
    final double[] mbits;
    final Allotment allotment;
    final List<Division> history = new ArrayList<>();
    long bytes = 8_000_000;

    /** By member, the ratio of its probed rate to the true one. */
    IntToDoubleFunction error = member -> 1;

    private Reading last = Reading.NOTHING;

    Group(String links) {
      mbits = numbers(links);
      allotment = new Allotment(mbits.length);
    }

    Group run(int rounds) {
      for (int round = 0; round < rounds; round++) {
        Division division = allotment.divide(bytes / 4, 4);
        history.add(division);
        allotment.opened(division, bytes, Collections.nCopies(mbits.length, last));
        double micros = 8 * bytes * division.shares().time(mbits) * (division.isSurvey() ? 2 : 1);
        last = new Reading((int) micros, division.turns().stream().map(this::rate).toList());
      }
      return this;
    }

    private int rate(int owner) {
      double fed = (mbits.length - 1) * Arrays.stream(mbits).min().orElseThrow();
      return (int) (125 * Math.min(mbits[owner], fed) * error.applyAsDouble(owner));
    }

    void assertShares(String expected) {
      assertThat(fractions(allotment.shares())).containsExactly(numbers(expected), within(1e-3));
    }
  }

  @ParameterizedTest
  @CsvSource({
    "400 100 100 100, 4, 1 0 0 0",
    "100 400 100 400, 4, 0 0.5 0 0.5",
    "100 100 10, 4, 0.5 0.5 0",
    "200 100 100 100, 12, 0.7 0.1 0.1 0.1",
    "120 100 100 100, 40, 0.25 0.25 0.25 0.25",
    "100 100 100 100 100 100 900, 20, 0 0 0 0 0 0 1"
  })
  void sharesSettleOnWhatTheLinksAllow(String links, int rounds, String shares) {
    Group group = new Group(links);
    group.run(rounds).assertShares(shares);
    group.run(300).assertShares(shares);
  }

  @Test
  void poorTurnsDoNotMakeEqualLinksLookUnequal() {
    Group group = new Group("100 100 100 100");
    Random random = new Random(1);
    group.error = member -> random.nextDouble(0.1, 1.3);

    assertThat(group.run(2000).history).allMatch(round -> round.shares().areEqual());
  }

  @Test
  void sharesThatProveSlowerAreGivenUp() {
    Group group = new Group("100 100 100 100");
    group.error = member -> member == 2 ? 3 : 1;

    group.run(4).assertShares("0 0 1 0");
    group.run(7).assertShares("0.25 0.25 0.25 0.25");
    assertThat(group.run(3000).history)
        .filteredOn(round -> !round.shares().areEqual())
        .hasSizeLessThan(90);
  }

  @Test
  void sharesFollowALinkThatChanges() {
    Group group = new Group("400 100 100 100").run(20);

    group.mbits[0] = 100;
    group.run(6).assertShares("0.25 0.25 0.25 0.25");
    group.mbits[3] = 400;
    group.run(400).assertShares("0 0 0 1");
  }

  @Test
  void surveysAreRareAndTheirTurnsShort() {
    Group group = new Group("100 100 100 100");
    group.bytes = 1_000_000_000;

    assertThat(group.run(1000).history)
        .filteredOn(Division::isSurvey)
        .hasSizeBetween(5, 10)
        .allSatisfy(
            survey ->
                assertThat(3 * 32 * survey.turnLength()).isBetween(99_000_000L, 101_000_000L));
  }

  @Test
  void anyReadingsLeaveRangesThatCoverTheTensor() {
    int[] extremes = {0, 1, 1000, 1_000_000, Integer.MAX_VALUE};
    for (int seed = 0; seed < 100; seed++) {
      Random random = new Random(seed);
      int members = 3 + random.nextInt(6);
      Allotment allotment = new Allotment(members);
      for (int round = 0; round < 60; round++) {
        long length = random.nextLong(65_536L * members, 1L << (20 + random.nextInt(16)));
        Division division = allotment.divide(length, 4);
        assertThat(division.cut(length))
            .as("seed %d", seed)
            .isSorted()
            .startsWith(0)
            .endsWith(length);
        allotment.opened(
            division,
            4 * length,
            Stream.generate(
                    () ->
                        new Reading(
                            extremes[random.nextInt(5)],
                            random
                                .ints(random.nextInt(5), 0, 5)
                                .mapToObj(i -> extremes[i])
                                .toList()))
                .limit(random.nextInt(20) == 0 ? members - 1 : members)
                .toList());
      }
    }
  }
}
