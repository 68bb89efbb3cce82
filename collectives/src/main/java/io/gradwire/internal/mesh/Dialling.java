package io.gradwire.internal.mesh;

import io.gradwire.internal.wire.Backoff;
import io.gradwire.transport.internal.Ending;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** A link's attempts to dial its peer by one route, direct or relayed. It makes one attempt at a time, with backoff. {@link Approach} has one for each route. */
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

  /** Returns whether it has started an attempt. */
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

  /** Whether the last attempt reached the peer's machine but not the peer. */
  boolean isRebuffed() {
    return rebuffed;
  }

  /** Whether one of these attempts has ever become the link's connection. */
  boolean isProven() {
    return proven;
  }

  /** Returns why the last attempt failed, or an empty string. */
  String failure() {
    return failure;
  }

  void opened() {
    rebuffed = false;
  }

  /** Called when the link has a new connection, by this route or the other. */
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
