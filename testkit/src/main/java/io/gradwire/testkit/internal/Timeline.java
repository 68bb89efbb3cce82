package io.gradwire.testkit.internal;

import java.util.ArrayList;
import java.util.List;
import java.util.PriorityQueue;

/** The simulated clock, and what is due on it. */
final class Timeline {
  static final long MS = 1_000_000;

  private record Event(long atNs, long order, Runnable action) {}

  private final PriorityQueue<Event> due =
      new PriorityQueue<>(
          (a, b) ->
              a.atNs != b.atNs ? Long.compare(a.atNs, b.atNs) : Long.compare(a.order, b.order));
  private final List<String> story = new ArrayList<>();
  private long nowNs;
  private long scheduled;

  long nowNs() {
    return nowNs;
  }

  void after(long delayNs, Runnable action) {
    due.add(new Event(nowNs + delayNs, scheduled++, action));
  }

  /** Runs the next event, and returns whether there was one. */
  boolean step() {
    Event next = due.poll();
    if (next != null) {
      nowNs = next.atNs;
      next.action.run();
    }
    return next != null;
  }

  void note(String what) {
    story.add(nowNs / MS + " ms: " + what);
  }

  List<String> story() {
    return story;
  }
}
