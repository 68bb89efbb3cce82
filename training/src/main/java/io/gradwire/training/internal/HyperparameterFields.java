package io.gradwire.training.internal;

import static java.util.Objects.requireNonNull;

import java.lang.reflect.Array;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Finds hyperparameters by reflection in the fields of optimizers and schedules, which have no
 * common API. The adapters use it.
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

  public static @Nullable Object get(Field field, Object owner) {
    try {
      return field.get(owner);
    } catch (IllegalAccessException e) {
      throw new IllegalArgumentException("cannot read " + field, e);
    }
  }

  public static void set(Field field, Object owner, @Nullable Object value) {
    try {
      field.set(owner, value);
    } catch (IllegalAccessException e) {
      throw new IllegalArgumentException("cannot write " + field, e);
    }
  }

  /** Calls {@link #addNumber} for all of an object's fields. */
  public static void addNumbers(
      String prefix, Object owner, Map<String, MutableHyperparameter> out) {
    of(owner).forEach(field -> addNumber(prefix, field, owner, out));
  }

  /**
   * Adds a field if it is a mutable number, or one of the boxes in which a lambda captures a
   * mutable number: an array of one element, or an {@link AtomicReference}.
   */
  @SuppressWarnings(
      "unchecked") // The reference is only set to values of the class that it already holds.
  public static void addNumber(
      String prefix, Field field, Object owner, Map<String, MutableHyperparameter> out) {
    String name = prefix + field.getName();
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
      Map<String, MutableHyperparameter> out) {
    Object current = getter.get();
    Function<String, Object> parser = current == null ? null : PARSERS.get(current.getClass());
    if (parser != null) {
      out.put(
          name,
          MutableHyperparameter.of(
              () -> requireNonNull(getter.get()), setter, Object::toString, parser));
    }
  }
}
