package io.gradwire.workloads.internal.soak;

import java.time.Duration;
import java.util.Locale;

/**
 * One thing that is done to a process.
 *
 * @param rank the victim, unless that is the coordinator
 * @param delay the time since the fault before it, or since the group was whole again
 * @param length how long the victim stays frozen, or dead before it is started again
 */
public record Fault(Kind kind, int rank, Duration delay, Duration length) {
  /** What is done. */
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

    /** Whether the others must go on without the victim. */
    public boolean costsAMember() {
      return this != SHORT_FROZEN && this != COORDINATOR_KILLED;
    }

    /** Its name in reports. */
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
          "freezing rank " + rank + " for " + length.toMillis() + " ms";
      case COORDINATOR_KILLED -> "killing the coordinator for " + length.toMillis() + " ms";
    };
  }
}
