package io.gradwire.internal.mesh;

import io.gradwire.internal.wire.RedialBackoff;
import io.gradwire.transport.internal.CloseReason;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * A link's attempts to dial its peer by one route, direct or relayed. It makes one attempt at a
 * time, with backoff. {@link DialPolicy} has one for each route.
 */
final class DialAttempts {
  private final ReliableLink owner;
  private final Consumer<LinkConnection> dial;
  private final RedialBackoff backoff = new RedialBackoff();
  private @Nullable LinkConnection attempt;
  private long startNs;
  private boolean refused;
  private boolean succeeded;
  private String failure = "";

  DialAttempts(ReliableLink owner, Consumer<LinkConnection> dial) {
    this.owner = owner;
    this.dial = dial;
  }

  /** Returns whether it has started an attempt. */
  boolean dialIfDue(long nowNs) {
    if (attempt != null || !backoff.isDue(nowNs)) {
      return false;
    }
    startNs = nowNs;
    attempt = new LinkConnection();
    attempt.owner = owner;
    dial.accept(attempt);
    return true;
  }

  boolean isCurrent(LinkConnection linkConnection) {
    return linkConnection == attempt;
  }

  /** Whether the last attempt reached the peer's machine but not the peer. */
  boolean wasRefused() {
    return refused;
  }

  /** Whether one of these attempts has ever become the link's connection. */
  boolean hasEverSucceeded() {
    return succeeded;
  }

  /** Returns why the last attempt failed, or an empty string. */
  String failure() {
    return failure;
  }

  void onOpened() {
    refused = false;
  }

  /** Called when the link has a new connection, by this route or the other. */
  void onLinked(LinkConnection linkConnection) {
    refused = false;
    backoff.reset();
    if (isCurrent(linkConnection)) {
      attempt = null;
      succeeded = true;
    }
  }

  void onFailed(long nowNs, CloseReason closeReason, String reason) {
    attempt = null;
    failure = reason;
    backoff.recordFailure(nowNs);
    refused =
        closeReason != CloseReason.UNREACHABLE
            && closeReason != CloseReason.SILENT
            && closeReason != CloseReason.DROPPED;
  }

  void cancel() {
    if (attempt != null) {
      attempt.drop();
      attempt = null;
    }
  }

  void cancelIfStartedBy(long timeNs) {
    if (startNs <= timeNs) {
      cancel();
    }
  }
}
