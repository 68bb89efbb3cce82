package io.gradwire.experiments.data;

import java.util.ArrayList;
import java.util.List;

/**
 * A labelled data set, with the MLP shape, learning rate and number of steps that suit it.
 *
 * @param hiddenWidths the widths of the hidden layers
 */
public record ClassificationTask(
    String name,
    ExampleSet train,
    ExampleSet test,
    int classes,
    List<Integer> hiddenWidths,
    double learningRate,
    int steps) {
  private static final int MAX_HELD_OUT = 10_000;

  /** Returns this task with the end of its training set held out as the test set, for tuning. */
  public ClassificationTask withValidationSplit() {
    int kept = train.size() - Math.max(1, Math.min(MAX_HELD_OUT, train.size() / 6));
    return new ClassificationTask(
        name + " (validation split)",
        train.slice(0, kept),
        train.slice(kept, train.size()),
        classes,
        hiddenWidths,
        learningRate,
        steps);
  }

  /** Returns this task with another training set and other hidden layers. */
  public ClassificationTask with(ExampleSet otherTrain, List<Integer> otherWidths) {
    return new ClassificationTask(
        name, otherTrain, test, classes, otherWidths, learningRate, steps);
  }

  /** The widths of all layers, from the input to the classes. */
  public List<Integer> widths() {
    List<Integer> widths = new ArrayList<>(hiddenWidths);
    widths.add(0, train.source().features());
    widths.add(classes);
    return widths;
  }
}
