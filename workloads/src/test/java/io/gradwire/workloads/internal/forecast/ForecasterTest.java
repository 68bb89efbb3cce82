package io.gradwire.workloads.internal.forecast;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.withinPercentage;

import io.gradwire.compress.internal.codec.Routing;
import io.gradwire.transport.internal.Link;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.Test;

/** The tests assume a device so fast that the codec times measured on this machine do not matter. */
class ForecasterTest {

  private static final Probe PROBE = new Probe(250_000);

  @AfterAll
  static void closeProbe() {
    PROBE.close();
  }

  private static Forecaster forecaster(long parameters, int workers, String link, double stepMs) {
    return new Forecaster(
        new Forecaster.Job(parameters, workers, Link.parse(link), stepMs, 1e18), PROBE);
  }

  private static String choice(Forecaster forecaster) {
    return forecaster.choose(forecaster.usual()).spec();
  }

  @Test
  void aDenseStepWaitsForItsBytesAndItsHops() {
    Forecast pair = forecaster(1_000_000, 2, "100mbit,50ms", 30).of("none");
    assertThat(pair.bytes()).isCloseTo(4e6, withinPercentage(1));
    assertThat(pair.stepMs()).isCloseTo(30 + 25 + 335, withinPercentage(1));
    Forecast eight = forecaster(1_000_000, 8, "100mbit,50ms", 30).of("none");
    assertThat(eight.way()).isEqualTo(Routing.OWNERS);
    assertThat(eight.bytes()).isCloseTo(7e6, withinPercentage(1));
    assertThat(eight.stepMs()).isCloseTo(30 + 50 + 586, withinPercentage(1));
  }

  @Test
  void codingAddsToAGatheredFrameAndHidesBehindPiecesForOwners() {
    Forecast gathered = int8(2, 1e18);
    assertThat(gathered.way()).isNotEqualTo(Routing.OWNERS);
    assertThat(int8(2, 1e12).stepMs()).isGreaterThan(gathered.stepMs());
    Forecast pieces = int8(8, 1e18);
    assertThat(pieces.way()).isEqualTo(Routing.OWNERS);
    assertThat(int8(8, 1e12).stepMs()).isEqualTo(pieces.stepMs());
  }

  /** On this link, sending takes far longer than coding at either copy rate. */
  private static Forecast int8(int workers, double copyRate) {
    return new Forecaster(
            new Forecaster.Job(1_000_000, workers, Link.parse("1mbit,50ms"), 30, copyRate), PROBE)
        .of("int8");
  }

  @Test
  void overlapHidesAnExchangeThatIsShorterThanItsSteps() {
    Forecaster near = forecaster(1_000_000, 2, "100mbit,50ms", 30);
    assertThat(near.of("local").stepMs()).isCloseTo(30, withinPercentage(1));
    assertThat(near.of("local:overlap=false").stepMs()).isCloseTo(55.4, withinPercentage(1));
    Forecaster far = forecaster(1_000_000, 2, "100mbit,200ms", 30);
    assertThat(far.of("local").stepMs()).isCloseTo(100.4, withinPercentage(1));
    assertThat(far.of("local:every=4").stepMs()).isCloseTo(30, withinPercentage(1));
    assertThat(far.of("local:every=4").bytes()).isEqualTo(far.of("local").bytes() / 4);
  }

  @Test
  void memoryCountsTheArraysOfEachScheme() {
    Forecaster forecaster = forecaster(1_000_000_000, 2, "100mbit,50ms", 400);
    assertThat(forecaster.of("none").memoryBytes()).isZero();
    assertThat(forecaster.of("dgc").memoryBytes()).isCloseTo(8e9, withinPercentage(1));
    assertThat(forecaster.of("local").memoryBytes()).isCloseTo(16e9, withinPercentage(1));
  }

  @Test
  void theChoiceIsNoLossierThanTheLinkDemands() {
    assertThat(choice(forecaster(1_000_000, 2, "10gbit,1ms", 400))).isEqualTo("none");
    assertThat(choice(forecaster(1_000_000, 2, "100mbit,50ms", 30))).isEqualTo("local");
    assertThat(choice(forecaster(1_000_000, 2, "100mbit,200ms", 30))).isEqualTo("local:every=4");
  }
}
