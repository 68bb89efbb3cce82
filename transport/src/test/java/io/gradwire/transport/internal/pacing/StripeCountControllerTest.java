package io.gradwire.transport.internal.pacing;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Tests the stripe count for a sender that always has data, on a simulated network path. */
class StripeCountControllerTest {
  private static final long MS = 1_000_000;

  @ParameterizedTest
  @CsvSource({
    "false, 1000, 100, 2000000, 43",
    "false, 1000, 100, 150000, 10",
    "false, 1000, 12, 2000000, 5",
    "false, 100, 100, 2000000, 4",
    "true, 1000, 100, 2000000, 0"
  })
  void afterPausesTheFirstWindowsCoverThePathOrTheStep(
      boolean bbr, long pauseMs, int mbit, int stepBytes, int stripes) {
    SendQueueSizer queueSizer = new SendQueueSizer();
    queueSizer.add(0, mbit * 125_000);
    queueSizer.remove(1000 * MS, mbit * 125_000);
    StripeCountController stripeController = new StripeCountController(queueSizer, bbr);
    stripeController.observeIdleRtt(50 * MS);

    for (int step = 0; step < 5; step++) {
      stripeController.beforeSend(step * pauseMs * MS, stepBytes);
    }

    assertThat(stripeController.wantedStripes()).isEqualTo(stripes);
  }

  @ParameterizedTest(name = "{0}")
  @CsvSource({
    "loss holds each socket to 14 Mbit/s, false, 50, 100, 14, true, 8, 8",
    "and heavier loss to 4, false, 50, 100, 4, true, 32, 32",
    "one socket would fill the link, false, 50, 100, 1000, true, 4, 4",
    "a policer drops and keeps no queue, false, 50, 100, 1000, false, 8, 8",
    "BBR fills the link and keeps no queue, true, 50, 100, 1000, false, 0, 0",
    "BBR is held back by its buffers, true, 50, 1000, 450, false, 3, 7",
    "the peer is near, false, 1, 10000, 100, true, 0, 0"
  })
  void theStripesFitThePath(
      String path,
      boolean bbr,
      long roundTripMs,
      double linkMbit,
      double socketMbit,
      boolean queues,
      int least,
      int most) {
    SendQueueSizer queueSizer = new SendQueueSizer();
    StripeCountController stripeController = new StripeCountController(queueSizer, bbr);
    stripeController.observeIdleRtt(roundTripMs * MS);
    queueSizer.add(0, Integer.MAX_VALUE);
    stripeController.beginSample(0);
    double mbit = 0;
    long nowNs = 0;
    for (int ping = 0; ping < 100; ping++) {
      int stripes = stripeController.wantedStripes();
      mbit = Math.min(linkMbit, socketMbit * Math.max(1, stripes));
      long roundTripNs = roundTripMs * MS * (queues && mbit == linkMbit ? 2 : 1);
      nowNs += roundTripNs;
      queueSizer.remove(nowNs, (int) (mbit * roundTripNs / 8000));
      stripeController.observe(nowNs, roundTripNs, stripes);
    }

    assertThat(stripeController.wantedStripes()).isBetween(least, most);
    assertThat(queueSizer.targetQueueBytes())
        .as("25 ms of the rate")
        .isBetween((int) (mbit * 3100), (int) (mbit * 3150));
  }
}
