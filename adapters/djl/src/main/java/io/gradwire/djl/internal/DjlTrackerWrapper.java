package io.gradwire.djl.internal;

import ai.djl.training.tracker.MultiFactorTracker;
import ai.djl.training.tracker.ParameterTracker;
import ai.djl.training.tracker.Tracker;
import io.gradwire.training.adapter.Hyperparameter;
import io.gradwire.training.adapter.HyperparameterFields;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

/**
 * Wraps one of an optimizer's trackers, which are DJL's learning rate schedules, to describe it,
 * list its hyperparameters and rewind it. DJL's {@code MultiFactorTracker} keeps its position, and
 * cannot go back to an earlier update by itself.
 */
final class DjlTrackerWrapper {
  private record InitialValue(Field field, Object owner, Object value) {}

  private final ParameterTracker tracker;
  private final List<InitialValue> initialValues = new ArrayList<>();
  private final List<ParameterTracker> customTrackers = new ArrayList<>();
  private final String description;

  DjlTrackerWrapper(ParameterTracker tracker) {
    this.tracker = tracker;
    description = inspect(tracker);
  }

  /**
   * Describes a tracker, and records the fields to rewind. Only DJL's own trackers are inspected,
   * because a custom one may hold anything.
   */
  private String inspect(ParameterTracker part) {
    if (!part.getClass().getPackageName().equals(Tracker.class.getPackageName())) {
      customTrackers.add(part);
      return "a tracker of the user's";
    }
    List<String> settings = new ArrayList<>();
    for (Field field : DjlReflection.listFields(part)) {
      Object value = DjlReflection.get(field, part);
      if (value instanceof ParameterTracker inner) {
        settings.add(field.getName() + "=" + inspect(inner));
      } else if (value instanceof int[] steps) {
        settings.add(field.getName() + "=" + Arrays.toString(steps));
      } else if (value instanceof Number || value instanceof Enum) {
        settings.add(field.getName() + "=" + value);
        if (part instanceof MultiFactorTracker && !Modifier.isFinal(field.getModifiers())) {
          initialValues.add(new InitialValue(field, part, value));
        }
      }
    }
    return part.getClass().getSimpleName() + settings;
  }

  float rate(String id, int update) {
    return tracker.getNewValue(id, update);
  }

  /**
   * Adds the numeric fields of the custom trackers, which a program may change. Each tracker's
   * initial rate is added after its fields, to detect a change that is stored anywhere else.
   */
  void addHyperparameters(String prefix, String id, Map<String, Hyperparameter> out) {
    for (int i = 0; i < customTrackers.size(); i++) {
      ParameterTracker part = customTrackers.get(i);
      String name = i == 0 ? prefix : prefix + "part " + (i + 1) + " ";
      addNumbers(name, part, Collections.newSetFromMap(new IdentityHashMap<>()), out);
      out.put(
          name + "first rate",
          Hyperparameter.<Float>of(
              () -> part.getNewValue(id, 1),
              rate -> {
                throw new IllegalArgumentException("a tracker's rate cannot be set");
              },
              Object::toString,
              Float::valueOf));
    }
  }

  private static void addNumbers(
      String prefix, Object part, Set<Object> seen, Map<String, Hyperparameter> out) {
    if (!seen.add(part)) {
      return;
    }
    out.putAll(HyperparameterFields.numbersIn(part, prefix));
    for (Field field : HyperparameterFields.of(part)) {
      if (DjlReflection.get(field, part) instanceof ParameterTracker inner) {
        addNumbers(prefix + field.getName() + ".", inner, seen, out);
      }
    }
  }

  /** Returns the rate that each custom tracker now gives for a parameter's first update. */
  List<Float> customInitialRates(String id) {
    return customTrackers.stream().map(part -> part.getNewValue(id, 1)).toList();
  }

  /** Resets the tracker to its state at construction, from which it can advance to any update. */
  void rewind() {
    initialValues.forEach(
        initial -> DjlReflection.set(initial.field(), initial.owner(), initial.value()));
  }

  String description() {
    return description;
  }
}
