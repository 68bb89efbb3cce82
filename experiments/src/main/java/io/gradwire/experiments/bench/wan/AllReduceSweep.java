package io.gradwire.experiments.bench.wan;

import io.gradwire.internal.exchange.DenseExchange;
import io.gradwire.transport.internal.LinkProfile;
import java.util.List;
import java.util.Map;

/**
 * The all-reduce part of a sweep. Its cells run {@code bench allreduce} on sizes from {@code
 * minBytes} to {@code maxBytes}, each {@code factor} times the previous one.
 */
public record AllReduceSweep(long minBytes, long maxBytes, int factor, int calls) {
  private static final int WARM_UPS = 2;

  /** A lower bound on the bytes a second that a busy processor encodes and sums. */
  private static final double SLOWEST_RATE = 1e8;

  void addSettings(Map<String, String> settings) {
    settings.put("-b", Long.toString(minBytes));
    settings.put("-e", Long.toString(maxBytes));
    settings.put("-f", Integer.toString(factor));
    settings.put("-n", Integer.toString(calls));
  }

  SweepCell createCell(LinkProfile link, int workers, SweepCompression choice) {
    double seconds = 0;
    for (long size = minBytes; size <= maxBytes; size *= factor) {
      seconds +=
          SweepPlan.transferSeconds(link, DenseExchange.bytesSent(size, workers))
              + SweepPlan.roundTripSeconds(link)
              + (double) workers * size / SLOWEST_RATE;
    }
    return new SweepCell(
        SweepCell.ALL_REDUCE,
        link,
        workers,
        choice.text(),
        List.of(
            "bench",
            "allreduce",
            "--json",
            "--compression=" + choice.text(),
            "--minbytes=" + minBytes,
            "--maxbytes=" + maxBytes,
            "--stepfactor=" + factor,
            "--iters=" + calls,
            "--warmup_iters=" + WARM_UPS),
        // Count extra calls for the check of the result, which sends it uncompressed to every peer.
        SweepPlan.timeoutFor(seconds * (WARM_UPS + calls + workers)));
  }
}
