package io.gradwire.djl.internal;

import ai.djl.training.tracker.MultiFactorTracker;
import ai.djl.training.tracker.ParameterTracker;
import ai.djl.training.tracker.Tracker;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** An optimizer's tracker. Those of DJL's that count along cannot go back by themselves. */
final class Schedule {
  private record Start(Field field, Object owner, Object value) {}

  private final ParameterTracker tracker;
  private final List<Start> starts = new ArrayList<>();
  private final String description;

  Schedule(ParameterTracker tracker) {
    this.tracker = tracker;
    description = study(tracker);
  }

  /** A user's tracker may hold anything, so only DJL's are looked into. */
  private String study(ParameterTracker part) {
    if (!part.getClass().getPackageName().equals(Tracker.class.getPackageName())) {
      return "a tracker of the user's";
    }
    List<String> settings = new ArrayList<>();
    for (Field field : Fields.of(part)) {
      Object value = Fields.get(field, part);
      if (value instanceof ParameterTracker inner) {
        settings.add(field.getName() + "=" + study(inner));
      } else if (value instanceof int[] steps) {
        settings.add(field.getName() + "=" + Arrays.toString(steps));
      } else if (value instanceof Number || value instanceof Enum) {
        settings.add(field.getName() + "=" + value);
        if (part instanceof MultiFactorTracker && !Modifier.isFinal(field.getModifiers())) {
          starts.add(new Start(field, part, value));
        }
      }
    }
    return part.getClass().getSimpleName() + settings;
  }

  float rate(String id, int update) {
    return tracker.getNewValue(id, update);
  }

  /** Makes it as it was found, from where it can go forward to any update. */
  void rewind() {
    starts.forEach(start -> Fields.set(start.field(), start.owner(), start.value()));
  }

  String description() {
    return description;
  }
}
