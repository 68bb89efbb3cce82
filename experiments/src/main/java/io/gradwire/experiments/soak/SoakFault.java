package io.gradwire.experiments.soak;

import java.time.Duration;
import java.util.Locale;

/**
 * One fault that the soak test injects into a process.
 *
 * @param rank the target worker; ignored if the target is the coordinator
 * @param delay the time since the previous fault, or since the group became complete again
 * @param duration how long the target stays frozen, or stays dead before it is restarted
 */
public record SoakFault(Kind kind, int rank, Duration delay, Duration duration) {
  /** The kind of fault. */
  public enum Kind {
    /** SIGKILL. */
    KILLED,
    /** SIGTERM, on which the worker leaves. */
    TERMINATED,
    /** SIGSTOP for less than the peer timeout. */
    SHORT_FROZEN,
    /** SIGSTOP for more than the peer timeout. */
    LONG_FROZEN,
    /** SIGKILL to the coordinator. */
    COORDINATOR_KILLED;

    public boolean freezes() {
      return this == SHORT_FROZEN || this == LONG_FROZEN;
    }

    /** Whether the other workers must continue without the target. */
    public boolean removesMember() {
      return this != SHORT_FROZEN && this != COORDINATOR_KILLED;
    }

    /** The kind's name in reports. */
    public String key() {
      return name().toLowerCase(Locale.ROOT);
    }
  }

  @Override
  public String toString() {
    return switch (kind) {
      case KILLED -> "killing rank " + rank;
      case TERMINATED -> "terminating rank " + rank;
      case SHORT_FROZEN, LONG_FROZEN ->
          "freezing rank " + rank + " for " + duration.toMillis() + " ms";
      case COORDINATOR_KILLED -> "killing the coordinator for " + duration.toMillis() + " ms";
    };
  }
}
