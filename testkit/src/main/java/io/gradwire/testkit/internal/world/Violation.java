package io.gradwire.testkit.internal.world;

import java.util.Arrays;
import java.util.function.Supplier;

/** Thrown when a simulation finds a broken promise. It is an {@code Error}, so that the code under test does not handle it as a failure of its own. */
public final class Violation extends AssertionError {
  public Violation(String message) {
    super(message);
  }

  public static void unless(boolean holds, Supplier<String> message) {
    if (!holds) {
      throw new Violation(message.get());
    }
  }

  /** Describes a violation, or an exception that escaped from the code under test. */
  public static String describe(Throwable failure) {
    return failure instanceof Violation
        ? String.valueOf(failure.getMessage())
        : failure + " at " + Arrays.stream(failure.getStackTrace()).limit(4).toList();
  }
}
