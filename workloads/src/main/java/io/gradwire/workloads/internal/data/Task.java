package io.gradwire.workloads.internal.data;

import java.util.ArrayList;
import java.util.List;

/**
 * A labelled data set, with the MLP shape, learning rate and number of steps that suit it.
 * @param hidden the widths of the hidden layers
 */
public record Task(
    String name,
    Examples train,
    Examples test,
    int classes,
    List<Integer> hidden,
    double rate,
    int steps) {
  private static final int MAX_HELD_OUT = 10_000;

  /** Returns this task with the end of its training set held out as the test set, for tuning. */
  public Task validating() {
    int kept = train.size() - Math.max(1, Math.min(MAX_HELD_OUT, train.size() / 6));
    return new Task(
        name + " (validation split)",
        train.slice(0, kept),
        train.slice(kept, train.size()),
        classes,
        hidden,
        rate,
        steps);
  }

  /** The widths of all layers, from the input to the classes. */
  public List<Integer> widths() {
    List<Integer> widths = new ArrayList<>(hidden);
    widths.add(0, train.source().features());
    widths.add(classes);
    return widths;
  }
}
