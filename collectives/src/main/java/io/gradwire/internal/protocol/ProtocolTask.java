package io.gradwire.internal.protocol;

import io.gradwire.GradwireException;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * A protocol operation that a caller waits for. Poll it after each {@link
 * MemberStateMachine#advance}.
 */
public interface ProtocolTask<T> {
  /**
   * Returns the outcome, or null if there is none yet.
   *
   * @throws GradwireException if there never will be
   */
  @Nullable T poll();

  /** Returns the start of an error message about this task, up to the cause. */
  String errorPrefix();

  static <T> ProtocolTask<T> of(Supplier<String> errorPrefix, Supplier<@Nullable T> poll) {
    return new ProtocolTask<>() {
      @Override
      public @Nullable T poll() {
        return poll.get();
      }

      @Override
      public String errorPrefix() {
        return errorPrefix.get();
      }
    };
  }
}
