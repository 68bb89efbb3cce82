package io.gradwire.experiments.simulation.world;

import java.util.Arrays;
import java.util.function.Supplier;

/**
 * Thrown when a simulation finds a broken promise. It is an {@code Error}, so that the code under
 * test does not handle it as a failure of its own.
 */
public final class InvariantViolation extends AssertionError {
  public InvariantViolation(String message) {
    super(message);
  }

  public static void check(boolean holds, Supplier<String> message) {
    if (!holds) {
      throw new InvariantViolation(message.get());
    }
  }

  /** Describes a violation, or an exception that escaped from the code under test. */
  public static String describe(Throwable failure) {
    return failure instanceof InvariantViolation
        ? String.valueOf(failure.getMessage())
        : failure + " at " + Arrays.stream(failure.getStackTrace()).limit(4).toList();
  }
}
