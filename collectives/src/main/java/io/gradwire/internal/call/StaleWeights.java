package io.gradwire.internal.call;

import static java.util.Objects.requireNonNull;

import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Operation;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.watch.Effort;
import java.util.Comparator;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;

/**
 * Keeps a joiner's old weights out of the group's results, for the reducers whose model the program
 * holds itself.
 *
 * <p>A reducer's first round after joining leaves the gradient out, and tells the program. The
 * weights count as stale until broadcasts have brought as many elements as the reducer trains, or
 * the program says that it has got them in another way. Each element counts for one reducer only.
 */
public final class StaleWeights {
  private static final String REMEDY =
      "when Round.joined() is not empty, broadcast the weights from a rank that it does not list,"
          + " or call markWeightsCurrent() once this worker has them by other means";

  /** What has happened to one reducer since this worker joined. */
  private static final class Recovery {
    volatile long receivedElements;
    volatile boolean hadRound;
  }

  /** How many elements each open reducer trains. */
  private final Map<String, Long> lengths = new ConcurrentHashMap<>();

  /** A joiner may open a reducer after it has entered, so these need not be open. */
  private final Map<String, Recovery> recoveries = new ConcurrentHashMap<>();

  /** Broadcast elements that no open reducer needed. They may be for one that is opened later. */
  private long spareElements;

  void opened(String reducer, long length) {
    lengths.put(reducer, length);
    if (isStale(reducer)) {
      spareElements = credit(reducer, spareElements);
    }
  }

  void closed(String reducer) {
    lengths.remove(reducer);
    recoveries.remove(reducer);
  }

  /** This worker is entering a group that has gone on with these reducers in its absence. */
  void joined(Iterable<String> reducers) {
    spareElements = 0;
    reducers.forEach(name -> recoveries.put(name, new Recovery()));
  }

  public void markCurrent(String reducer) {
    Recovery recovery = recoveries.get(reducer);
    if (recovery != null) {
      recovery.receivedElements = lengths.getOrDefault(reducer, 0L);
    }
  }

  private boolean isStale(String reducer) {
    return missingElements(reducer) > 0;
  }

  private long missingElements(String reducer) {
    Recovery recovery = recoveries.get(reducer);
    return recovery == null ? 0 : lengths.getOrDefault(reducer, 0L) - recovery.receivedElements;
  }

  /** Whether the weights behind some open reducer are stale. Any thread may ask. */
  public boolean any() {
    return !recoveries.isEmpty() && recoveries.keySet().stream().anyMatch(this::isStale);
  }

  /** Throws if the program has been given results of this reducer, and never the weights. */
  public void requireCurrent(String reducer) {
    Recovery recovery = recoveries.get(reducer);
    if (recovery != null && recovery.hadRound && isStale(reducer)) {
      throw new IllegalStateException(describe(reducer));
    }
  }

  private static String describe(String reducer) {
    return "this worker has missed rounds of the reducer \""
        + reducer
        + "\" and has not received the group's weights since, so its own are out of date; "
        + REMEDY;
  }

  /** A reducer's call that fails this worker rather than contribute from stale weights. */
  public Collective<Round> guardReduce(String reducer, double weight, Collective<Round> step) {
    return new Guarded(
        step,
        () -> {
          Recovery recovery = recoveries.get(reducer);
          if (recovery != null && recovery.hadRound && weight > 0 && isStale(reducer)) {
            throw new MismatchException(describe(reducer));
          }
          return recovery != null && !recovery.hadRound;
        },
        result -> reduced(reducer));
  }

  private void reduced(String reducer) {
    Recovery recovery = recoveries.get(reducer);
    if (recovery != null && isStale(reducer)) {
      recovery.hadRound = true;
      // Part of a model is out of date again after this round.
      recovery.receivedElements = 0;
    } else {
      recoveries.remove(reducer);
    }
  }

  /** A broadcast that may bring this worker the weights, and that never spreads stale ones. */
  public Collective<Round> guardBroadcast(
      boolean isRoot, long length, Collective<Round> broadcast) {
    return new Guarded(
        broadcast,
        () -> isRoot && any(),
        result -> {
          if (!isRoot && result.hasContributors()) {
            received(length);
          }
        });
  }

  /**
   * A broadcast does not say whose weights it holds. They count first for the reducers that have
   * told the program of the joiner, among those for one of just that length, and then for the
   * longest, which a shorter one's weights cannot make current.
   */
  private void received(long elements) {
    if (recoveries.isEmpty()) {
      return;
    }
    Comparator<String> likeliestFirst =
        Comparator.<String, Boolean>comparing(
                name -> !requireNonNull(recoveries.get(name)).hadRound)
            .thenComparing(name -> lengths.getOrDefault(name, 0L) != elements)
            .thenComparingLong(name -> -lengths.getOrDefault(name, 0L))
            .thenComparing(Comparator.naturalOrder());
    long left = elements;
    for (String name :
        recoveries.keySet().stream().filter(this::isStale).sorted(likeliestFirst).toList()) {
      left = credit(name, left);
    }
    spareElements += left;
  }

  /** Returns the elements that a stale reducer does not need. */
  @SuppressWarnings("NonAtomicVolatileUpdate") // Calls run one at a time.
  private long credit(String reducer, long elements) {
    long taken = Math.min(elements, missingElements(reducer));
    requireNonNull(recoveries.get(reducer)).receivedElements += taken;
    return elements - taken;
  }

  /** {@code leavesOut} is asked once this worker is in the group. */
  private record Guarded(Collective<Round> call, BooleanSupplier leavesOut, Consumer<Result> after)
      implements Collective<Round> {
    @Override
    public Call door() {
      return call.door();
    }

    @Override
    public Operation prepare(boolean stale) {
      return call.prepare(leavesOut.getAsBoolean() || stale);
    }

    @Override
    public Round finish(Result result, long bytesSent) {
      Round round = call.finish(result, bytesSent);
      after.accept(result);
      return round;
    }

    @Override
    public Effort effort() {
      return call.effort();
    }
  }
}
