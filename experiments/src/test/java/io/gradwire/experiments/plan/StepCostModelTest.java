package io.gradwire.experiments.plan;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.withinPercentage;

import io.gradwire.compress.internal.codec.ExchangePattern;
import io.gradwire.transport.internal.LinkProfile;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.Test;

/**
 * The tests assume a device so fast that the codec times measured on this machine do not matter.
 */
class StepCostModelTest {

  private static final CodecProfiler PROBE = new CodecProfiler(250_000);

  @AfterAll
  static void closeProfiler() {
    PROBE.close();
  }

  private static StepCostModel costModel(long parameters, int workers, String link, double stepMs) {
    return new StepCostModel(
        new StepCostModel.Job(parameters, workers, LinkProfile.parse(link), stepMs, 1e18), PROBE);
  }

  private static String choice(StepCostModel costModel) {
    return costModel.recommend(costModel.forecastStandardSpecs()).spec();
  }

  @Test
  void aDenseStepWaitsForItsBytesAndItsHops() {
    StepCostForecast pair = costModel(1_000_000, 2, "100mbit,50ms", 30).forecast("none");
    assertThat(pair.bytes()).isCloseTo(4e6, withinPercentage(1));
    assertThat(pair.stepMs()).isCloseTo(30 + 25 + 335, withinPercentage(1));
    StepCostForecast eight = costModel(1_000_000, 8, "100mbit,50ms", 30).forecast("none");
    assertThat(eight.routing()).isEqualTo(ExchangePattern.OWNERS);
    assertThat(eight.bytes()).isCloseTo(7e6, withinPercentage(1));
    assertThat(eight.stepMs()).isCloseTo(30 + 50 + 586, withinPercentage(1));
  }

  @Test
  void codingTimeAddsToAGatherButOverlapsChunksSentToOwners() {
    StepCostForecast gathered = int8(2, 1e18);
    assertThat(gathered.routing()).isNotEqualTo(ExchangePattern.OWNERS);
    assertThat(int8(2, 1e12).stepMs()).isGreaterThan(gathered.stepMs());
    StepCostForecast pieces = int8(8, 1e18);
    assertThat(pieces.routing()).isEqualTo(ExchangePattern.OWNERS);
    assertThat(int8(8, 1e12).stepMs()).isEqualTo(pieces.stepMs());
  }

  /** On this link, sending takes far longer than coding at either copy rate. */
  private static StepCostForecast int8(int workers, double copyRate) {
    return new StepCostModel(
            new StepCostModel.Job(
                1_000_000, workers, LinkProfile.parse("1mbit,50ms"), 30, copyRate),
            PROBE)
        .forecast("int8");
  }

  @Test
  void overlapHidesAnExchangeThatIsShorterThanItsSteps() {
    StepCostModel near = costModel(1_000_000, 2, "100mbit,50ms", 30);
    assertThat(near.forecast("local").stepMs()).isCloseTo(30, withinPercentage(1));
    assertThat(near.forecast("local:overlap=false").stepMs()).isCloseTo(55.4, withinPercentage(1));
    StepCostModel far = costModel(1_000_000, 2, "100mbit,200ms", 30);
    assertThat(far.forecast("local").stepMs()).isCloseTo(100.4, withinPercentage(1));
    assertThat(far.forecast("local:every=4").stepMs()).isCloseTo(30, withinPercentage(1));
    assertThat(far.forecast("local:every=4").bytes()).isEqualTo(far.forecast("local").bytes() / 4);
  }

  @Test
  void memoryCountsTheArraysOfEachScheme() {
    StepCostModel costModel = costModel(1_000_000_000, 2, "100mbit,50ms", 400);
    assertThat(costModel.forecast("none").memoryBytes()).isZero();
    assertThat(costModel.forecast("dgc").memoryBytes()).isCloseTo(8e9, withinPercentage(1));
    assertThat(costModel.forecast("local").memoryBytes()).isCloseTo(12e9, withinPercentage(1));
  }

  @Test
  void theChoiceIsNoLossierThanTheLinkDemands() {
    assertThat(choice(costModel(1_000_000, 2, "10gbit,1ms", 400))).isEqualTo("none");
    assertThat(choice(costModel(1_000_000, 2, "100mbit,50ms", 30))).isEqualTo("local");
    assertThat(choice(costModel(1_000_000, 2, "100mbit,200ms", 30))).isEqualTo("local:every=4");
  }
}
