package io.gradwire.internal.telemetry;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.withinPercentage;

import org.junit.jupiter.api.Test;

class TrainingMeterTest {
  private long nowNs;
  private long step;
  private final TrainingMeter meter = new TrainingMeter(() -> nowNs);
  private final TrainingMeter.ModelReporter model = meter.newReporter();

  private void train(int batches, long msEach, int samples) {
    for (int i = 0; i < batches; i++) {
      pass(msEach);
      model.onBatch(samples, ++step, 0);
    }
  }

  private void pass(long ms) {
    nowNs += ms * 1_000_000;
  }

  private double rate() {
    return meter.progress().samplesPerSecond();
  }

  @Test
  void theRateFollowsAChangeOfSpeedWithinTenSeconds() {
    train(3000, 10, 64);
    assertThat(rate()).isCloseTo(6400, withinPercentage(0.1));
    train(100, 100, 64);
    assertThat(rate()).isCloseTo(640, withinPercentage(0.1));
  }

  @Test
  void batchesThatAreLongerThanTheWindowGiveASteadyRate() {
    train(3, 60_000, 600);
    assertThat(rate()).isEqualTo(10);
    pass(59_000);
    assertThat(rate()).isEqualTo(10);
  }

  @Test
  void aStallLowersTheRateAndThenMakesItZero() {
    train(3000, 10, 64);
    pass(9000);
    assertThat(rate()).isBetween(3000.0, 3500.0);
    pass(2000);
    assertThat(meter.progress()).isEqualTo(new TrainingProgress(3000, 0, 0));
  }

  @Test
  void theFirstModelThatTrainsIsReportedUntilItCloses() {
    TrainingMeter.ModelReporter other = meter.newReporter();
    other.onPosition(50, 5);
    train(2, 1000, 8);
    other.onBatch(100, 51, 5);
    assertThat(meter.progress()).isEqualTo(new TrainingProgress(2, 0, 8));

    model.close();
    other.onBatch(100, 52, 5);
    assertThat(meter.progress().step()).isEqualTo(52);
    assertThat(meter.samples()).isEqualTo(116);
  }

  @Test
  void aLaterStageReportsItsStepButNoSamples() {
    model.ignoreSamples();
    train(5, 1000, 8);
    assertThat(meter.progress()).isEqualTo(new TrainingProgress(5, 0, 0));
  }
}
