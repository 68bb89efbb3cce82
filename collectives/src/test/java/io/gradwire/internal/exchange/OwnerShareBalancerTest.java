package io.gradwire.internal.exchange;

import static io.gradwire.internal.exchange.OwnerSharesTest.fractions;
import static io.gradwire.internal.exchange.OwnerSharesTest.numbers;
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

/**
 * Tests the choice of shares in a simulated group whose rounds take exactly the time that its links
 * allow.
 */
class OwnerShareBalancerTest {
  private static final class SimulatedGroup {
    final double[] mbits;
    final OwnerShareBalancer balancer;
    final List<TensorPartition> history = new ArrayList<>();
    long bytes = 8_000_000;

    /** By member, the ratio of its probed rate to the true one. */
    IntToDoubleFunction measurementError = member -> 1;

    private BandwidthSample last = BandwidthSample.NOTHING;

    SimulatedGroup(String links) {
      mbits = numbers(links);
      balancer = new OwnerShareBalancer(mbits.length);
    }

    SimulatedGroup run(int rounds) {
      for (int round = 0; round < rounds; round++) {
        TensorPartition partition = balancer.partition(bytes / 4, 4);
        history.add(partition);
        balancer.onRoundOpened(partition, bytes, Collections.nCopies(mbits.length, last));
        double micros =
            8 * bytes * partition.shares().roundTime(mbits) * (partition.isProbe() ? 2 : 1);
        last =
            new BandwidthSample(
                (int) micros, partition.probedOwners().stream().map(this::rate).toList());
      }
      return this;
    }

    private int rate(int owner) {
      double inflowMbits = (mbits.length - 1) * Arrays.stream(mbits).min().orElseThrow();
      return (int)
          (125 * Math.min(mbits[owner], inflowMbits) * measurementError.applyAsDouble(owner));
    }

    void assertShares(String expected) {
      assertThat(fractions(balancer.shares())).containsExactly(numbers(expected), within(1e-3));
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
  void sharesConvergeToTheLinkRates(String links, int rounds, String shares) {
    SimulatedGroup group = new SimulatedGroup(links);
    group.run(rounds).assertShares(shares);
    group.run(300).assertShares(shares);
  }

  @Test
  void inaccurateProbesDoNotMakeEqualLinksLookUnequal() {
    SimulatedGroup group = new SimulatedGroup("100 100 100 100");
    Random random = new Random(1);
    group.measurementError = member -> random.nextDouble(0.1, 1.3);

    assertThat(group.run(2000).history).allMatch(round -> round.shares().isEqualSplit());
  }

  @Test
  void sharesThatProveSlowerAreGivenUp() {
    SimulatedGroup group = new SimulatedGroup("100 100 100 100");
    group.measurementError = member -> member == 2 ? 3 : 1;

    group.run(4).assertShares("0 0 1 0");
    group.run(7).assertShares("0.25 0.25 0.25 0.25");
    assertThat(group.run(3000).history)
        .filteredOn(round -> !round.shares().isEqualSplit())
        .hasSizeLessThan(90);
  }

  @Test
  void sharesFollowALinkThatChanges() {
    SimulatedGroup group = new SimulatedGroup("400 100 100 100").run(20);

    group.mbits[0] = 100;
    group.run(6).assertShares("0.25 0.25 0.25 0.25");
    group.mbits[3] = 400;
    group.run(400).assertShares("0 0 0 1");
  }

  @Test
  void probesAreRareAndTheirTurnsShort() {
    SimulatedGroup group = new SimulatedGroup("100 100 100 100");
    group.bytes = 1_000_000_000;

    assertThat(group.run(1000).history)
        .filteredOn(TensorPartition::isProbe)
        .hasSizeBetween(5, 10)
        .allSatisfy(
            probe -> assertThat(3 * 32 * probe.turnLength()).isBetween(99_000_000L, 101_000_000L));
  }

  @Test
  void rangesCoverTheTensorForAnySamples() {
    int[] extremes = {0, 1, 1000, 1_000_000, Integer.MAX_VALUE};
    for (int seed = 0; seed < 100; seed++) {
      Random random = new Random(seed);
      int members = 3 + random.nextInt(6);
      OwnerShareBalancer balancer = new OwnerShareBalancer(members);
      for (int round = 0; round < 60; round++) {
        long length = random.nextLong(65_536L * members, 1L << (20 + random.nextInt(16)));
        TensorPartition partition = balancer.partition(length, 4);
        assertThat(partition.rangeBounds(length))
            .as("seed %d", seed)
            .isSorted()
            .startsWith(0)
            .endsWith(length);
        balancer.onRoundOpened(
            partition,
            4 * length,
            Stream.generate(
                    () ->
                        new BandwidthSample(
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
