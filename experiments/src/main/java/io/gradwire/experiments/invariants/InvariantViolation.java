package io.gradwire.experiments.invariants;

import java.util.Arrays;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/**
 * Thrown when a simulation finds a broken promise. It is an {@code Error}, so that the code under
 * test does not handle it as a failure of its own.
 */
public final class InvariantViolation extends AssertionError {
  private InvariantViolation(String message) {
    super(message);
  }

  /** Throws unless the promise holds. The message is formatted only then. */
  @SuppressWarnings("AnnotateFormatMethod") // The annotation is not worth a dependency.
  public static void check(boolean holds, String format, @Nullable Object... values) {
    if (!holds) {
      throw new InvariantViolation(String.format(Locale.ROOT, format, values));
    }
  }

  /** Describes a violation, or an exception that escaped from the code under test. */
  public static String describe(Throwable failure) {
    return failure instanceof InvariantViolation
        ? String.valueOf(failure.getMessage())
        : failure + " at " + Arrays.stream(failure.getStackTrace()).limit(4).toList();
  }
}
