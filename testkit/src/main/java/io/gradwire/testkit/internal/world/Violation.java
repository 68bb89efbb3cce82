package io.gradwire.testkit.internal.world;

import java.util.Arrays;
import java.util.function.Supplier;

/**
 * A broken promise. It is an error, so that no code under test takes it for a failure of its own.
 */
public final class Violation extends AssertionError {
  public Violation(String message) {
    super(message);
  }

  public static void unless(boolean holds, Supplier<String> message) {
    if (!holds) {
      throw new Violation(message.get());
    }
  }

  /** Words a violation, or an exception that the code under test let out. */
  public static String describe(Throwable failure) {
    return failure instanceof Violation
        ? String.valueOf(failure.getMessage())
        : failure + " at " + Arrays.stream(failure.getStackTrace()).limit(4).toList();
  }
}
