package io.gradwire.djl.internal;

import java.lang.reflect.Field;
import java.lang.reflect.InaccessibleObjectException;
import java.lang.reflect.Modifier;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/**
 * Reads and writes private fields of DJL's classes, such as optimizers and trackers, which have no
 * API for their state.
 */
final class DjlReflection {
  private DjlReflection() {}

  /**
   * Lists the instance fields of an object's class and its superclasses, sorted by name within each
   * class.
   */
  static List<Field> listFields(Object owner) {
    List<Field> fields = new ArrayList<>();
    for (Class<?> type = owner.getClass(); type != Object.class; type = type.getSuperclass()) {
      Arrays.stream(type.getDeclaredFields())
          .filter(field -> !Modifier.isStatic(field.getModifiers()) && !field.isSynthetic())
          .sorted(Comparator.comparing(Field::getName))
          .forEach(fields::add);
    }
    return fields;
  }

  static Field findField(Class<?> type, String name) {
    try {
      return type.getDeclaredField(name);
    } catch (NoSuchFieldException e) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "%s has no field %s in this version of DJL; use DJL 0.36",
              type.getName(),
              name),
          e);
    }
  }

  static @Nullable Object get(Field field, Object owner) {
    try {
      field.setAccessible(true);
      return field.get(owner);
    } catch (IllegalAccessException | InaccessibleObjectException e) {
      throw inaccessible(field, e);
    }
  }

  static void set(Field field, Object owner, Object value) {
    try {
      field.setAccessible(true);
      field.set(owner, value);
    } catch (IllegalAccessException | InaccessibleObjectException e) {
      throw inaccessible(field, e);
    }
  }

  private static IllegalArgumentException inaccessible(Field field, Exception cause) {
    return new IllegalArgumentException(
        "cannot reach " + field + "; open its package to gradwire with --add-opens", cause);
  }
}
