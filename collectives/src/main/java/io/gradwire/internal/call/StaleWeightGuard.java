package io.gradwire.internal.call;

import static java.util.Objects.requireNonNull;

import io.gradwire.MismatchException;
import java.util.Comparator;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Keeps a joiner's outdated weights out of the group's results, for reducers whose model the
 * program manages itself.
 *
 * <p>A reducer's first round after the join leaves the gradient out, and reports the join to the
 * program. The weights then count as stale until broadcasts have delivered as many elements as the
 * reducer trains, or until the program marks them current. Each broadcast element counts for only
 * one reducer.
 */
public final class StaleWeightGuard {
  private static final String REMEDY =
      "when Round.joined() is not empty, broadcast the weights from a rank that it does not list,"
          + " or call markWeightsCurrent() once this worker has them by other means";

  /** What has happened to one reducer since this worker joined. */
  private static final class Progress {
    volatile long receivedElements;
    volatile boolean hadRound;
  }

  /** How many elements each open reducer trains. */
  private final Map<String, Long> lengths = new ConcurrentHashMap<>();

  /** May include reducers that are not open, since a joiner can open one after it has joined. */
  private final Map<String, Progress> progressByReducer = new ConcurrentHashMap<>();

  /** Broadcast elements that no open reducer needed. They may be for one that is opened later. */
  private long spareElements;

  void onReducerOpened(String reducer, long length) {
    lengths.put(reducer, length);
    if (isStale(reducer)) {
      spareElements = credit(reducer, spareElements);
    }
  }

  void onReducerClosed(String reducer) {
    lengths.remove(reducer);
    progressByReducer.remove(reducer);
  }

  /** Called when this worker joins a group that has used these reducers without it. */
  void onJoined(Iterable<String> reducers) {
    spareElements = 0;
    reducers.forEach(name -> progressByReducer.put(name, new Progress()));
  }

  public void markCurrent(String reducer) {
    Progress progress = progressByReducer.get(reducer);
    if (progress != null) {
      progress.receivedElements = lengths.getOrDefault(reducer, 0L);
    }
  }

  private boolean isStale(String reducer) {
    return missingElements(reducer) > 0;
  }

  private long missingElements(String reducer) {
    Progress progress = progressByReducer.get(reducer);
    return progress == null ? 0 : lengths.getOrDefault(reducer, 0L) - progress.receivedElements;
  }

  /** Whether the weights of any open reducer are stale. Any thread may call it. */
  public boolean hasStaleWeights() {
    return !progressByReducer.isEmpty()
        && progressByReducer.keySet().stream().anyMatch(this::isStale);
  }

  /** Throws if this reducer has had a round since the join, and its weights are still stale. */
  public void requireCurrent(String reducer) {
    Progress progress = progressByReducer.get(reducer);
    if (progress != null && progress.hadRound && isStale(reducer)) {
      throw new IllegalStateException(staleMessage(reducer));
    }
  }

  private static String staleMessage(String reducer) {
    return "this worker has missed rounds of the reducer \""
        + reducer
        + "\" and has not received the group's weights since, so its own are out of date; "
        + REMEDY;
  }

  /**
   * Returns whether a reducer's next round is its first since the join, which leaves the gradient
   * out. After that round, this worker fails instead of contributing one from stale weights.
   */
  boolean withholdsGradient(String reducer, double weight) {
    Progress progress = progressByReducer.get(reducer);
    // Invariant: a joiner contributes only once it has the group's weights.
    if (progress != null && progress.hadRound && weight > 0 && isStale(reducer)) {
      throw new MismatchException(staleMessage(reducer));
    }
    return progress != null && !progress.hadRound;
  }

  void onReduced(String reducer) {
    Progress progress = progressByReducer.get(reducer);
    if (progress != null && isStale(reducer)) {
      progress.hadRound = true;
      // Any weights that were received so far are out of date again after this round.
      progress.receivedElements = 0;
    } else {
      progressByReducer.remove(reducer);
    }
  }

  /**
   * A broadcast does not say which reducer's weights it holds, so this guesses. Reducers that have
   * reported the join come first. Among them, one of exactly this length comes first, and then the
   * longest, which a shorter reducer's weights cannot make current.
   */
  void onBroadcastReceived(long elements) {
    if (progressByReducer.isEmpty()) {
      return;
    }
    Comparator<String> likeliestFirst =
        Comparator.<String, Boolean>comparing(
                name -> !requireNonNull(progressByReducer.get(name)).hadRound)
            .thenComparing(name -> lengths.getOrDefault(name, 0L) != elements)
            .thenComparingLong(name -> -lengths.getOrDefault(name, 0L))
            .thenComparing(Comparator.naturalOrder());
    long remaining = elements;
    for (String name :
        progressByReducer.keySet().stream().filter(this::isStale).sorted(likeliestFirst).toList()) {
      remaining = credit(name, remaining);
    }
    spareElements += remaining;
  }

  /** Counts elements towards a stale reducer, and returns how many are left over. */
  @SuppressWarnings("NonAtomicVolatileUpdate") // Calls run one at a time.
  private long credit(String reducer, long elements) {
    long taken = Math.min(elements, missingElements(reducer));
    requireNonNull(progressByReducer.get(reducer)).receivedElements += taken;
    return elements - taken;
  }
}
