package io.gradwire.dl4j.internal;

import io.gradwire.compress.Layout;
import io.gradwire.training.adapter.Hyperparameter;
import io.gradwire.training.adapter.HyperparameterFields;
import java.lang.reflect.Field;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.deeplearning4j.nn.api.Layer;
import org.deeplearning4j.nn.conf.dropout.IDropout;
import org.deeplearning4j.nn.conf.layers.BaseLayer;
import org.deeplearning4j.nn.conf.serde.JsonMappers;
import org.jspecify.annotations.Nullable;
import org.nd4j.common.io.ReflectionUtils;
import org.nd4j.linalg.learning.regularization.Regularization;
import org.nd4j.linalg.schedule.ISchedule;
import org.nd4j.shade.jackson.core.JsonProcessingException;
import org.nd4j.shade.jackson.databind.SerializationFeature;

/**
 * Lists the settings of a DL4J model that a program can change while it trains: the updaters'
 * numeric fields and schedules, and the layers' regularization, dropout and clipping threshold.
 * Objects are encoded in the JSON that DL4J saves them in.
 */
final class Dl4jHyperparameters {

  private final Map<String, Hyperparameter> byName = new LinkedHashMap<>();

  private Dl4jHyperparameters() {}

  static Map<String, Hyperparameter> of(
      Dl4jModelFacade facade, Layout layout, List<Dl4jParameter> parameters) {
    Dl4jHyperparameters all = new Dl4jHyperparameters();
    for (int i = 0; i < parameters.size(); i++) {
      if (parameters.get(i).isOptimized()) {
        all.addUpdater(layout.parts().get(i).name() + "'s ", parameters.get(i).updater());
      }
    }
    Set<String> names = new HashSet<>();
    for (Layer layer : facade.layers()) {
      // The layers of a MultiLayerNetwork may share a name.
      String name = layer.conf().getLayer().getLayerName();
      all.addLayer((names.add(name) ? name : name + "#" + layer.getIndex()) + "'s ", layer);
    }
    return all.byName;
  }

  private void addUpdater(String prefix, Object updater) {
    byName.putAll(HyperparameterFields.numbersIn(updater, prefix));
    for (Field field : HyperparameterFields.of(updater)) {
      if (field.getType() == ISchedule.class) {
        Object schedule = ReflectionUtils.getField(field, updater);
        // Add the schedule's numbers first, so that a schedule that the program holds and changes
        // is updated in place and not replaced.
        if (schedule != null && !isBuiltIn(schedule)) {
          byName.putAll(HyperparameterFields.numbersIn(schedule, prefix + field.getName() + "."));
        }
        addJson(
            prefix + field.getName(),
            ISchedule.class,
            () -> (ISchedule) ReflectionUtils.getField(field, updater),
            value -> ReflectionUtils.setField(field, updater, value));
      }
    }
  }

  private void addLayer(String prefix, Layer layer) {
    org.deeplearning4j.nn.conf.layers.Layer config = layer.conf().getLayer();
    // Skip a custom dropout, whose JSON may include its masks.
    if (config.getIDropout() == null || isBuiltIn(config.getIDropout())) {
      addJson(prefix + "dropout", IDropout.class, config::getIDropout, config::setIDropout);
    }
    if (config instanceof BaseLayer base) {
      addRegularization(prefix + "penalties", base::getRegularization, base::setRegularization);
      addRegularization(
          prefix + "bias penalties", base::getRegularizationBias, base::setRegularizationBias);
      byName.put(
          prefix + "clipping threshold",
          Hyperparameter.ofDouble(
              base::getGradientNormalizationThreshold, base::setGradientNormalizationThreshold));
    }
  }

  private void addRegularization(
      String name,
      Supplier<@Nullable List<Regularization>> getter,
      Consumer<@Nullable List<Regularization>> setter) {
    addJson(
        name,
        Regularization[].class,
        () -> {
          List<Regularization> rules = getter.get();
          return rules == null ? null : rules.toArray(Regularization[]::new);
        },
        rules -> setter.accept(rules == null ? null : new ArrayList<>(Arrays.asList(rules))));
  }

  static boolean isBuiltIn(Object value) {
    String name = value.getClass().getName();
    return name.startsWith("org.nd4j.") || name.startsWith("org.deeplearning4j.");
  }

  private <T> void addJson(
      String name, Class<T> type, Supplier<@Nullable T> getter, Consumer<@Nullable T> setter) {
    byName.put(
        name,
        Hyperparameter.<Optional<T>>of(
            () -> Optional.ofNullable(getter.get()),
            value -> setter.accept(value.orElse(null)),
            value -> value.map(Dl4jHyperparameters::toJson).orElse("null"),
            text -> fromJson(text, type)));
  }

  static String toJson(Object value) {
    try {
      // Indented output would have the platform's line endings.
      return JsonMappers.getMapper()
          .writer()
          .without(SerializationFeature.INDENT_OUTPUT)
          .writeValueAsString(value);
    } catch (JsonProcessingException e) {
      return "an instance of " + value.getClass().getName();
    }
  }

  /**
   * Parses JSON from a peer or a checkpoint. The mapper instantiates only subtypes of {@code type}.
   */
  private static <T> Optional<T> fromJson(String text, Class<T> type) {
    try {
      return Optional.ofNullable(JsonMappers.getMapper().readValue(text, type));
    } catch (JsonProcessingException e) {
      throw new IllegalArgumentException(e);
    }
  }
}
