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
 * Keeps a joiner's outdated weights out of the group's results, for reducers whose model the program manages itself.
 * <p>A reducer's first round after the join leaves the gradient out, and reports the join to the program. The weights then count as stale until broadcasts have delivered as many elements as the reducer trains, or until the program marks them current. Each broadcast element counts for only one reducer.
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

  /** May include reducers that are not open, since a joiner can open one after it has joined. */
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

  /** Called when this worker joins a group that has used these reducers without it. */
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

  /** Whether the weights of any open reducer are stale. Any thread may call it. */
  public boolean any() {
    return !recoveries.isEmpty() && recoveries.keySet().stream().anyMatch(this::isStale);
  }

  /** Throws if this reducer has had a round since the join, and its weights are still stale. */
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

  /** Wraps a reducer's step so that this worker fails instead of contributing a gradient from stale weights. */
  public Collective<Round> guardReduce(String reducer, double weight, Collective<Round> step) {
    return new Guarded(
        step,
        () -> {
          Recovery recovery = recoveries.get(reducer);
          // Invariant: a joiner contributes only once it has the group's weights.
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
      // Any weights that were received so far are out of date again after this round.
      recovery.receivedElements = 0;
    } else {
      recoveries.remove(reducer);
    }
  }

  /** Wraps a broadcast so that it counts towards this worker's weights, and so that a stale root sends nothing. */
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

  /** A broadcast does not say which reducer's weights it holds, so this guesses. Reducers that have reported the join come first. Among them, one of exactly this length comes first, and then the longest, which a shorter reducer's weights cannot make current. */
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

  /** Counts elements towards a stale reducer, and returns how many are left over. */
  @SuppressWarnings("NonAtomicVolatileUpdate") // Calls run one at a time.
  private long credit(String reducer, long elements) {
    long taken = Math.min(elements, missingElements(reducer));
    requireNonNull(recoveries.get(reducer)).receivedElements += taken;
    return elements - taken;
  }

  /** {@code withholdsInput} is evaluated after this worker has joined the group. */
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
