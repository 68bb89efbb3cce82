package io.gradwire.cli.internal.wan;

import io.gradwire.internal.exchange.DenseExchange;
import io.gradwire.transport.internal.Link;
import java.util.List;
import java.util.Locale;
import java.util.Map;

/** The all-reduce part of a sweep. Its cells run {@code bench allreduce} on sizes from {@code minBytes} to {@code maxBytes}, each {@code factor} times the previous one. */
public record AllReduces(long first, long last, int factor, int calls) {
  private static final long MAX_BYTES = 4L << 30;
  private static final int WARM_UPS = 2;

  /** A lower bound on the bytes a second that a busy processor encodes and sums. */
  private static final double SLOWEST_RATE = 1e8;

  public AllReduces {
    if (first < Float.BYTES || first > last || last > MAX_BYTES) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the sizes run from %d to %d bytes; -b must not exceed -e, and both must be from 4 to 4G",
              first,
              last));
    }
  }

  void addSettings(Map<String, String> settings) {
    settings.put("-b", Long.toString(first));
    settings.put("-e", Long.toString(last));
    settings.put("-f", Integer.toString(factor));
    settings.put("-n", Integer.toString(calls));
  }

  Cell cell(Link link, int workers, Scheme scheme) {
    double seconds = 0;
    for (long size = first; size <= last; size *= factor) {
      seconds +=
          Sweep.seconds(link, DenseExchange.bytesSent(size, workers))
              + Sweep.latency(link)
              + (double) workers * size / SLOWEST_RATE;
    }
    return new Cell(
        Cell.ALL_REDUCE,
        link,
        workers,
        scheme.text(),
        List.of(
            "bench",
            "allreduce",
            "--json",
            "--compression=" + scheme.text(),
            "--minbytes=" + first,
            "--maxbytes=" + last,
            "--stepfactor=" + factor,
            "--iters=" + calls,
            "--warmup_iters=" + WARM_UPS),
        // Count extra calls for the check of the result, which sends it uncompressed to every peer.
        Sweep.patience(seconds * (WARM_UPS + calls + workers)));
  }
}
