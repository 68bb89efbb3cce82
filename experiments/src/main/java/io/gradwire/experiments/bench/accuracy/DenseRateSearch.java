package io.gradwire.experiments.bench.accuracy;

import java.util.Collections;
import java.util.Map;
import java.util.NavigableMap;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.function.DoubleUnaryOperator;
import java.util.stream.Stream;

/** Finds the best learning rate of dense training, among rates that differ by factors of two. */
final class DenseRateSearch {
  private static final int MAX_RATES = 8;

  private DenseRateSearch() {}

  /**
   * Tries the first rate and its two neighbours, and continues past whichever end is the best.
   *
   * @param error what training at a rate leaves; it is called on several threads
   */
  static double bestRate(double first, DoubleUnaryOperator error) {
    NavigableMap<Double, Double> errors = new ConcurrentSkipListMap<>();
    Stream.of(first / 2, first, first * 2)
        .parallel()
        .forEach(rate -> errors.put(rate, error.applyAsDouble(rate)));
    while (true) {
      double best = Collections.min(errors.entrySet(), Map.Entry.comparingByValue()).getKey();
      double next = errors.containsKey(best / 2) ? best * 2 : best / 2;
      if (errors.containsKey(next) || errors.size() == MAX_RATES) {
        return best;
      }
      errors.put(next, error.applyAsDouble(next));
    }
  }
}
