package io.gradwire.testkit.internal.world;

import java.util.ArrayList;
import java.util.List;
import java.util.PriorityQueue;

/** The simulated clock, the queue of scheduled events, and the log that a replay prints. */
public final class Timeline {
  public static final long MS = 1_000_000;

  private record Event(long atNs, long order, Runnable action) {}

  private final PriorityQueue<Event> due =
      new PriorityQueue<>(
          (a, b) ->
              a.atNs != b.atNs ? Long.compare(a.atNs, b.atNs) : Long.compare(a.order, b.order));
  private final List<String> story = new ArrayList<>();
  private long nowNs;
  private long scheduled;

  public long nowNs() {
    return nowNs;
  }

  public void after(long delayNs, Runnable action) {
    due.add(new Event(nowNs + delayNs, scheduled++, action));
  }

  /** Runs the next event, and returns whether there was one. */
  public boolean step() {
    Event next = due.poll();
    if (next != null) {
      nowNs = next.atNs;
      next.action.run();
    }
    return next != null;
  }

  public void note(String what) {
    story.add(nowNs / MS + " ms: " + what);
  }

  public List<String> story() {
    return story;
  }
}
