package io.gradwire.djl.internal;

import static java.util.Objects.requireNonNull;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.NDScope;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.ParameterTracker;
import io.gradwire.training.internal.Hyperparameter;
import io.gradwire.training.internal.HyperparameterFields;
import java.lang.reflect.Field;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** Gives access to a DJL optimizer's private state: its settings, its update counts, and the arrays that it gets from {@code withDefaultState}. Joiners and checkpoints need all of them. */
final class OptimizerFields {
  private static final String STATE =
      "java.util.Map<java.lang.String, java.util.Map<ai.djl.Device, ai.djl.ndarray.NDArray>>";
  private static final String TRIAL = "gradwire trial";

  private final Optimizer optimizer;
  private final Field latest = Fields.named(Optimizer.class, "numUpdate");
  private final Field begin = Fields.named(Optimizer.class, "beginNumUpdate");
  private final Map<String, Integer> counts;
  private final Map<String, Field> settings = new LinkedHashMap<>();
  private final List<Schedule> schedules = new ArrayList<>();
  private final List<Map<String, Map<Device, NDArray>>> states = new ArrayList<>();

  @SuppressWarnings("unchecked") // The fields' declared types make the casts safe.
  OptimizerFields(Optimizer optimizer) {
    this.optimizer = optimizer;
    Field countsField = Fields.named(Optimizer.class, "updateCounts");
    counts = (Map<String, Integer>) requireNonNull(Fields.get(countsField, optimizer));
    for (Field field : Fields.of(optimizer)) {
      Object value = Fields.get(field, optimizer);
      Class<?> type = field.getType();
      if (List.of(latest, begin, countsField).contains(field)) {
        continue;
      }
      if (value != null && field.getGenericType().getTypeName().equals(STATE)) {
        states.add((Map<String, Map<Device, NDArray>>) value);
      } else if (value instanceof ParameterTracker tracker) {
        schedules.add(new Schedule(tracker));
      } else if (type.isPrimitive() || type.isEnum() || type == String.class) {
        settings.put(field.getName(), field);
      } else {
        throw hidden("may keep state in its field " + field.getName());
      }
    }
  }

  private IllegalArgumentException hidden(String problem) {
    return new IllegalArgumentException(
        String.format(
            Locale.ROOT,
            "%s %s, which checkpoints and joiners would miss; an optimizer may hold settings,"
                + " trackers, and maps for withDefaultState whose arrays start at zero, and counts"
                + " by updateCount",
            name(),
            problem));
  }

  String name() {
    Class<?> type = optimizer.getClass();
    return type.isAnonymousClass() ? type.getName() : type.getSimpleName();
  }

  float setting(String name) {
    Field field = settings.get(name);
    return (Float)
        requireNonNull(
            Fields.get(field != null ? field : Fields.named(Optimizer.class, name), optimizer));
  }

  List<Schedule> schedules() {
    return schedules;
  }

  List<String> describe() {
    List<String> facts = new ArrayList<>(List.of("the optimizer " + name()));
    settings.forEach(
        (name, field) -> facts.add("the optimizer's " + name + " " + Fields.get(field, optimizer)));
    schedules.forEach(schedule -> facts.add("the schedule " + schedule.description()));
    return facts;
  }

  /** Returns the values that a program can change while it trains. Trackers are asked for the rate of the parameter {@code id}. */
  Map<String, Hyperparameter> hyperparameters(String id) {
    Map<String, Hyperparameter> found = new LinkedHashMap<>();
    HyperparameterFields.of(optimizer).stream()
        .filter(settings::containsValue)
        .forEach(
            field -> HyperparameterFields.addNumber("the optimizer's ", field, optimizer, found));
    for (int i = 0; i < schedules.size(); i++) {
      schedules.get(i).addHyperparameters("tracker " + (i + 1) + "'s ", id, found);
    }
    return found;
  }

  private int number(Field field) {
    return (Integer) requireNonNull(Fields.get(field, optimizer));
  }

  /** The number of updates so far. */
  int updates() {
    return Math.max(number(latest), number(begin));
  }

  void setUpdates(List<String> ids, int updates) {
    if (updates < number(latest)) {
      schedules.forEach(Schedule::rewind);
    }
    Fields.set(latest, optimizer, updates);
    ids.forEach(id -> counts.put(id, updates));
  }

  /** Counts an update that is applied without the optimizer, and returns the parameter's new count. */
  int countUpdate(String id) {
    int count = counts.merge(id, 1, Integer::sum);
    Fields.set(latest, optimizer, Math.max(count, number(latest)));
    return count;
  }

  /** Updates a dummy parameter, to check that the optimizer is supported and to find which of its maps hold state. The other maps are ignored from then on. */
  void tryOut(NDManager manager) {
    int before = number(latest);
    List<String> described = describe();
    try (NDManager scope = manager.newSubManager()) {
      NDArray weights = scope.zeros(new Shape(2, 2));
      weights.setRequiresGradient(true);
      optimizer.update(TRIAL, weights, scope.zeros(new Shape(2, 2)));
      states.removeIf(state -> !state.containsKey(TRIAL));
      for (NDArray array : state(TRIAL, weights)) {
        if (!Arrays.equals(array.toFloatArray(), new float[4])) {
          throw hidden("has state that is not zeros of its parameter's shape");
        }
      }
      if (!describe().equals(described)) {
        throw hidden("changes one of its own settings in each update");
      }
    } catch (UnsupportedOperationException e) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the engine %s cannot run %s; choose another optimizer",
              manager.getEngine().getEngineName(),
              name()),
          e);
    } finally {
      dropState(TRIAL);
      counts.remove(TRIAL);
      Fields.set(latest, optimizer, before);
    }
  }

  int stateArrays() {
    return states.size();
  }

  boolean hasState(String id) {
    return !states.isEmpty() && states.stream().allMatch(state -> state.containsKey(id));
  }

  /** Returns a parameter's state arrays, and creates them if the optimizer has not updated it yet. */
  List<NDArray> state(String id, NDArray weights) {
    List<NDArray> arrays = new ArrayList<>();
    for (Map<String, Map<Device, NDArray>> state : states) {
      Map<Device, NDArray> places = state.computeIfAbsent(id, key -> new ConcurrentHashMap<>());
      if (!places.containsKey(weights.getDevice())) {
        NDArray array =
            places.isEmpty()
                ? weights.zerosLike()
                : places.values().iterator().next().toDevice(weights.getDevice(), true);
        places.put(weights.getDevice(), array);
      }
      NDArray array = requireNonNull(places.get(weights.getDevice()));
      // Like the state that DJL creates, the array belongs to the optimizer and to no manager.
      array.detach();
      NDScope.unregister(array);
      arrays.add(array);
    }
    return arrays;
  }

  /** Replaces a parameter's state arrays, and closes the old ones. */
  void setState(String id, List<NDArray> arrays) {
    dropState(id);
    for (int i = 0; i < arrays.size(); i++) {
      states
          .get(i)
          .put(id, new ConcurrentHashMap<>(Map.of(arrays.get(i).getDevice(), arrays.get(i))));
    }
  }

  void dropState(String id) {
    for (Map<String, Map<Device, NDArray>> state : states) {
      Map<Device, NDArray> places = state.remove(id);
      if (places != null) {
        places.values().forEach(NDArray::close);
      }
    }
  }
}
