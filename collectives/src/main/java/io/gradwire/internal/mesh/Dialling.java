package io.gradwire.internal.mesh;

import io.gradwire.internal.wire.Backoff;
import io.gradwire.transport.internal.Ending;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** A tether's attempts, one at a time, to reach its peer in one way. */
final class Dialling {
  private final Tether owner;
  private final Consumer<Line> dial;
  private final Backoff backoff = new Backoff();
  private @Nullable Line attempt;
  private long startNs;
  private boolean rebuffed;
  private boolean proven;
  private String failure = "";

  Dialling(Tether owner, Consumer<Line> dial) {
    this.owner = owner;
    this.dial = dial;
  }

  /** Returns whether it has begun an attempt. */
  boolean dialIfDue(long nowNs) {
    if (attempt != null || !backoff.isDue(nowNs)) {
      return false;
    }
    startNs = nowNs;
    attempt = new Line();
    attempt.owner = owner;
    dial.accept(attempt);
    return true;
  }

  boolean holds(Line line) {
    return line == attempt;
  }

  /** Whether the peer's machine has answered the last attempt, and the peer has not. */
  boolean isRebuffed() {
    return rebuffed;
  }

  /** Whether one of its attempts has ever become the link. */
  boolean isProven() {
    return proven;
  }

  /** Why the last attempt failed, or nothing. */
  String failure() {
    return failure;
  }

  void opened() {
    rebuffed = false;
  }

  /** The link has a new connection, by this way or another. */
  void linked(Line line) {
    rebuffed = false;
    backoff.reset();
    if (holds(line)) {
      attempt = null;
      proven = true;
    }
  }

  void failed(long nowNs, Ending ending, String reason) {
    attempt = null;
    failure = reason;
    backoff.failed(nowNs);
    rebuffed = ending != Ending.UNREACHABLE && ending != Ending.SILENT && ending != Ending.DROPPED;
  }

  void drop() {
    if (attempt != null) {
      attempt.drop();
      attempt = null;
    }
  }

  void dropIfBegunBy(long timeNs) {
    if (startNs <= timeNs) {
      drop();
    }
  }
}
