package io.gradwire.dl4j.internal;

import io.gradwire.training.adapter.HyperparameterFields;
import java.lang.reflect.Field;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.atomic.AtomicReference;
import org.deeplearning4j.nn.api.Layer;
import org.deeplearning4j.nn.conf.dropout.IDropout;
import org.deeplearning4j.nn.conf.layers.BaseLayer;
import org.jspecify.annotations.Nullable;
import org.nd4j.common.io.ReflectionUtils;
import org.nd4j.linalg.learning.config.IUpdater;
import org.nd4j.linalg.learning.regularization.Regularization;
import org.nd4j.linalg.schedule.ISchedule;

/**
 * Reads the raw values behind {@link Dl4jHyperparameters}, without names or JSON, cheaply enough
 * for every step to check for a change.
 */
final class Dl4jHyperparameterSnapshot {
  /** Bounds the recursion, because custom schedules may refer to each other. */
  private static final int MAX_DEPTH = 8;

  private static final Set<Class<?>> IMMUTABLE =
      Set.of(Double.class, Float.class, Long.class, Integer.class, Boolean.class, String.class);

  private final List<Object> values = new ArrayList<>();

  private Dl4jHyperparameterSnapshot() {}

  static List<Object> of(Dl4jModelFacade facade, List<Dl4jParameter> parameters) {
    Dl4jHyperparameterSnapshot all = new Dl4jHyperparameterSnapshot();
    for (Dl4jParameter parameter : parameters) {
      if (parameter.isOptimized()) {
        all.add(parameter.updater(), 0);
      }
    }
    for (Layer layer : facade.layers()) {
      org.deeplearning4j.nn.conf.layers.Layer config = layer.conf().getLayer();
      all.add(config.getIDropout(), 0);
      if (config instanceof BaseLayer base) {
        all.add(base.getRegularization(), 0);
        all.add(base.getRegularizationBias(), 0);
        all.add(base.getGradientNormalizationThreshold(), 0);
      }
    }
    return all.values;
  }

  /** Adds a value and its contents. Returns false if a change of the value could go undetected. */
  private boolean add(@Nullable Object value, int depth) {
    if (value == null || value instanceof Enum || IMMUTABLE.contains(value.getClass())) {
      values.add(value == null ? Void.class : value);
      return true;
    }
    values.add(value.getClass());
    if (depth == MAX_DEPTH) {
      return false;
    } else if (value instanceof double[] numbers) {
      values.add(Arrays.toString(numbers));
    } else if (value instanceof float[] numbers) {
      values.add(Arrays.toString(numbers));
    } else if (value instanceof AtomicReference<?> reference) {
      return add(reference.get(), depth + 1);
    } else if (value instanceof List<?> list) {
      return addAll(list, depth);
    } else if (value instanceof Map<?, ?> map) {
      return addAll(map.keySet(), depth) && addAll(map.values(), depth);
    } else if (value instanceof IUpdater
        || value instanceof ISchedule
        || value instanceof Regularization
        || (value instanceof IDropout && Dl4jHyperparameters.isBuiltIn(value))) {
      addFields(value, depth);
    } else {
      return false;
    }
    return true;
  }

  private boolean addAll(Iterable<?> elements, int depth) {
    boolean captured = true;
    for (Object element : elements) {
      captured &= add(element, depth + 1);
    }
    return captured;
  }

  private void addFields(Object owner, int depth) {
    boolean captured = true;
    for (Field field : HyperparameterFields.of(owner)) {
      captured &= add(ReflectionUtils.getField(field, owner), depth + 1);
    }
    // In DL4J's own classes, the fields that were not captured are masks and caches. In a custom
    // class they may be settings, so fall back to its JSON.
    if (!captured && !(owner instanceof IUpdater) && !Dl4jHyperparameters.isBuiltIn(owner)) {
      values.add(Dl4jHyperparameters.toJson(owner));
    }
  }
}
