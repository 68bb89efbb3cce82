package io.gradwire.djl.internal;

import static java.util.Objects.requireNonNull;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.NDScope;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.ParameterTracker;
import io.gradwire.training.adapter.Hyperparameter;
import io.gradwire.training.adapter.HyperparameterFields;
import java.lang.reflect.Field;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Gives access to a DJL optimizer's private state: its settings, its update counts, and the arrays
 * that it gets from {@code withDefaultState}. Joiners and checkpoints need all of them.
 */
final class DjlOptimizerInternals {
  private static final String STATE_MAP_TYPE =
      "java.util.Map<java.lang.String, java.util.Map<ai.djl.Device, ai.djl.ndarray.NDArray>>";
  private static final String PROBE_ID = "gradwire trial";

  private final Optimizer optimizer;
  private final Field numUpdateField = DjlReflection.findField(Optimizer.class, "numUpdate");
  private final Field beginNumUpdateField =
      DjlReflection.findField(Optimizer.class, "beginNumUpdate");
  private final Map<String, Integer> updateCounts;
  private final Map<String, Field> settings = new LinkedHashMap<>();
  private final List<DjlTrackerWrapper> trackers = new ArrayList<>();
  private final List<Map<String, Map<Device, NDArray>>> stateMaps = new ArrayList<>();

  @SuppressWarnings("unchecked") // The fields' declared types make the casts safe.
  DjlOptimizerInternals(Optimizer optimizer) {
    this.optimizer = optimizer;
    Field countsField = DjlReflection.findField(Optimizer.class, "updateCounts");
    updateCounts = (Map<String, Integer>) requireNonNull(DjlReflection.get(countsField, optimizer));
    for (Field field : DjlReflection.listFields(optimizer)) {
      Object value = DjlReflection.get(field, optimizer);
      Class<?> type = field.getType();
      if (List.of(numUpdateField, beginNumUpdateField, countsField).contains(field)) {
        continue;
      }
      if (value != null && field.getGenericType().getTypeName().equals(STATE_MAP_TYPE)) {
        stateMaps.add((Map<String, Map<Device, NDArray>>) value);
      } else if (value instanceof ParameterTracker tracker) {
        trackers.add(new DjlTrackerWrapper(tracker));
      } else if (type.isPrimitive() || type.isEnum() || type == String.class) {
        settings.put(field.getName(), field);
      } else {
        throw unsupportedState("may keep state in its field " + field.getName());
      }
    }
  }

  private IllegalArgumentException unsupportedState(String problem) {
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
            DjlReflection.get(
                field != null ? field : DjlReflection.findField(Optimizer.class, name), optimizer));
  }

  List<DjlTrackerWrapper> trackers() {
    return trackers;
  }

  List<String> describe() {
    List<String> lines = new ArrayList<>(List.of("the optimizer " + name()));
    settings.forEach(
        (name, field) ->
            lines.add("the optimizer's " + name + " " + DjlReflection.get(field, optimizer)));
    trackers.forEach(tracker -> lines.add("the schedule " + tracker.description()));
    return lines;
  }

  /**
   * Returns the values that a program can change while it trains. Trackers are asked for the rate
   * of the parameter {@code id}.
   */
  Map<String, Hyperparameter> hyperparameters(String id) {
    Map<String, Hyperparameter> found = new LinkedHashMap<>();
    HyperparameterFields.numbersIn(optimizer, "")
        .forEach(
            (name, number) -> {
              if (settings.containsKey(name)) {
                found.put("the optimizer's " + name, number);
              }
            });
    for (int i = 0; i < trackers.size(); i++) {
      trackers.get(i).addHyperparameters("tracker " + (i + 1) + "'s ", id, found);
    }
    return found;
  }

  private int readInt(Field field) {
    return (Integer) requireNonNull(DjlReflection.get(field, optimizer));
  }

  /** The number of updates so far. */
  int updateCount() {
    return Math.max(readInt(numUpdateField), readInt(beginNumUpdateField));
  }

  void setUpdateCount(List<DjlParameter> parameters, int updates) {
    if (updates < readInt(numUpdateField)) {
      trackers.forEach(DjlTrackerWrapper::rewind);
    }
    DjlReflection.set(numUpdateField, optimizer, updates);
    parameters.forEach(parameter -> updateCounts.put(parameter.id(), updates));
  }

  /**
   * Counts an update that is applied without the optimizer, and returns the parameter's new count.
   */
  int countUpdate(String id) {
    int count = updateCounts.merge(id, 1, Integer::sum);
    DjlReflection.set(numUpdateField, optimizer, Math.max(count, readInt(numUpdateField)));
    return count;
  }

  /**
   * Updates a dummy parameter, to check that the optimizer is supported and to find which of its
   * maps hold state. The other maps are ignored from then on.
   */
  void probe(NDManager manager) {
    int before = readInt(numUpdateField);
    List<String> described = describe();
    try (NDManager scope = manager.newSubManager()) {
      NDArray weights = scope.zeros(new Shape(2, 2));
      weights.setRequiresGradient(true);
      optimizer.update(PROBE_ID, weights, scope.zeros(new Shape(2, 2)));
      stateMaps.removeIf(state -> !state.containsKey(PROBE_ID));
      for (NDArray array : state(PROBE_ID, weights)) {
        if (!Arrays.equals(array.toFloatArray(), new float[4])) {
          throw unsupportedState("has state that is not zeros of its parameter's shape");
        }
      }
      if (!describe().equals(described)) {
        throw unsupportedState("changes one of its own settings in each update");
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
      dropState(PROBE_ID);
      updateCounts.remove(PROBE_ID);
      DjlReflection.set(numUpdateField, optimizer, before);
    }
  }

  int stateArrayCount() {
    return stateMaps.size();
  }

  boolean hasState(String id) {
    return !stateMaps.isEmpty() && stateMaps.stream().allMatch(state -> state.containsKey(id));
  }

  /**
   * Returns a parameter's state arrays, and creates them if the optimizer has not updated it yet.
   */
  List<NDArray> state(String id, NDArray weights) {
    List<NDArray> arrays = new ArrayList<>();
    for (Map<String, Map<Device, NDArray>> state : stateMaps) {
      Map<Device, NDArray> byDevice = state.computeIfAbsent(id, key -> new ConcurrentHashMap<>());
      if (!byDevice.containsKey(weights.getDevice())) {
        NDArray array =
            byDevice.isEmpty()
                ? weights.zerosLike()
                : byDevice.values().iterator().next().toDevice(weights.getDevice(), true);
        byDevice.put(weights.getDevice(), array);
      }
      NDArray array = requireNonNull(byDevice.get(weights.getDevice()));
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
      stateMaps
          .get(i)
          .put(id, new ConcurrentHashMap<>(Map.of(arrays.get(i).getDevice(), arrays.get(i))));
    }
  }

  void dropState(String id) {
    for (Map<String, Map<Device, NDArray>> state : stateMaps) {
      Map<Device, NDArray> byDevice = state.remove(id);
      if (byDevice != null) {
        byDevice.values().forEach(NDArray::close);
      }
    }
  }
}
