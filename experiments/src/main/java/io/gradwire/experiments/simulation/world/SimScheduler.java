package io.gradwire.experiments.simulation.world;

import java.util.ArrayList;
import java.util.List;
import java.util.PriorityQueue;

/** The simulated clock, the queue of scheduled events, and the log that a replay prints. */
public final class SimScheduler {
  public static final long MS = 1_000_000;

  private record Event(long atNs, long order, Runnable action) {}

  private final PriorityQueue<Event> queue =
      new PriorityQueue<>(
          (a, b) ->
              a.atNs != b.atNs ? Long.compare(a.atNs, b.atNs) : Long.compare(a.order, b.order));
  private final List<String> eventLog = new ArrayList<>();
  private long nowNs;
  private long nextOrder;

  public long nowNs() {
    return nowNs;
  }

  public void schedule(long delayNs, Runnable action) {
    queue.add(new Event(nowNs + delayNs, nextOrder++, action));
  }

  /** Runs the next event, and returns whether there was one. */
  public boolean step() {
    Event next = queue.poll();
    if (next != null) {
      nowNs = next.atNs;
      next.action.run();
    }
    return next != null;
  }

  public void log(String message) {
    eventLog.add(nowNs / MS + " ms: " + message);
  }

  public List<String> eventLog() {
    return eventLog;
  }
}
