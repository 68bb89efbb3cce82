package io.gradwire.testkit.internal;

import java.util.function.Supplier;

/**
 * A broken promise. It is an error, so that no code under test takes it for a failure of its own.
 */
final class Violation extends AssertionError {
  Violation(String message) {
    super(message);
  }

  static void unless(boolean holds, Supplier<String> message) {
    if (!holds) {
      throw new Violation(message.get());
    }
  }
}
