package io.gradwire.training.adapter;

import static java.util.Objects.requireNonNull;

import java.lang.reflect.Array;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Finds hyperparameters by reflection, for a framework whose optimizers and schedules have no API
 * that lists them. Fields that the module system hides are skipped.
 */
public final class HyperparameterFields {

  private static final Map<Class<?>, Function<String, Object>> PARSERS =
      Map.of(
          Double.class, Double::valueOf,
          Float.class, Float::valueOf,
          Long.class, Long::valueOf,
          Integer.class, Integer::valueOf,
          Boolean.class, Boolean::valueOf);

  private static final ClassValue<List<Field>> FIELDS =
      new ClassValue<>() {
        @Override
        protected List<Field> computeValue(Class<?> owner) {
          List<Field> fields = new ArrayList<>();
          for (Class<?> type = owner; type != null; type = type.getSuperclass()) {
            Arrays.stream(type.getDeclaredFields())
                .filter(field -> (field.getModifiers() & Modifier.STATIC) == 0)
                .filter(Field::trySetAccessible)
                .sorted(Comparator.comparing(Field::getName))
                .forEach(fields::add);
          }
          return List.copyOf(fields);
        }
      };

  private HyperparameterFields() {}

  /** The accessible instance fields, in the same order in every process. */
  public static List<Field> of(Object owner) {
    return FIELDS.get(owner.getClass());
  }

  /**
   * The numbers and booleans that a program can change in an object, each under {@code prefix} and
   * its field's name. They are the fields that are not final, and the boxes in which a lambda
   * captures a mutable number: an array of one element, or an {@link AtomicReference}.
   */
  public static Map<String, Hyperparameter> numbersIn(Object owner, String prefix) {
    Map<String, Hyperparameter> numbers = new LinkedHashMap<>();
    of(owner).forEach(field -> addNumber(prefix + field.getName(), field, owner, numbers));
    return numbers;
  }

  private static @Nullable Object get(Field field, Object owner) {
    try {
      return field.get(owner);
    } catch (IllegalAccessException e) {
      throw new IllegalArgumentException("cannot read " + field, e);
    }
  }

  private static void set(Field field, Object owner, @Nullable Object value) {
    try {
      field.set(owner, value);
    } catch (IllegalAccessException e) {
      throw new IllegalArgumentException("cannot write " + field, e);
    }
  }

  @SuppressWarnings(
      "unchecked") // The reference is only set to values of the class that it already holds.
  private static void addNumber(
      String name, Field field, Object owner, Map<String, Hyperparameter> out) {

    Object fieldValue = get(field, owner);
    if ((fieldValue instanceof float[] || fieldValue instanceof double[])
        && Array.getLength(fieldValue) == 1) {
      add(name, () -> Array.get(fieldValue, 0), value -> Array.set(fieldValue, 0, value), out);
    } else if (fieldValue instanceof AtomicReference<?> reference) {
      add(name, reference::get, ((AtomicReference<Object>) reference)::set, out);
    } else if (!Modifier.isFinal(field.getModifiers())) {
      add(name, () -> get(field, owner), value -> set(field, owner, value), out);
    }
  }

  private static void add(
      String name,
      Supplier<@Nullable Object> getter,
      Consumer<Object> setter,
      Map<String, Hyperparameter> out) {
    Object current = getter.get();
    Function<String, Object> parser = current == null ? null : PARSERS.get(current.getClass());
    if (parser != null) {
      out.put(
          name,
          Hyperparameter.of(() -> requireNonNull(getter.get()), setter, Object::toString, parser));
    }
  }
}
