package io.gradwire.internal.mesh;

import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Reconnector;
import org.jspecify.annotations.Nullable;

/**
 * A link's attempts to dial its peer by one route, direct or relayed. {@link DialPolicy} has one
 * for each route.
 */
final class DialAttempts {
  private final ReliableLink owner;
  private final Reconnector reconnector;
  private @Nullable LinkConnection attempt;
  private long startNs;
  private boolean refused;
  private boolean succeeded;
  private String failure = "";

  DialAttempts(ReliableLink owner, Reconnector reconnector) {
    this.owner = owner;
    this.reconnector = reconnector;
  }

  /** Returns whether it has started an attempt. */
  boolean dialIfDue(long nowNs) {
    if (!reconnector.isDue()) {
      return false;
    }
    startNs = nowNs;
    attempt = new LinkConnection();
    attempt.owner = owner;
    reconnector.dial(attempt);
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
    reconnector.resetBackoff();
    if (isCurrent(linkConnection)) {
      attempt = null;
      reconnector.detach();
      succeeded = true;
    }
  }

  void onFailed(CloseReason closeReason, String reason) {
    attempt = null;
    failure = reason;
    reconnector.abort();
    refused =
        closeReason != CloseReason.UNREACHABLE
            && closeReason != CloseReason.SILENT
            && closeReason != CloseReason.DROPPED;
  }

  void cancel() {
    if (attempt != null) {
      attempt.drop();
      reconnector.detach();
      attempt = null;
    }
  }

  void cancelIfStartedBy(long timeNs) {
    if (startNs <= timeNs) {
      cancel();
    }
  }
}
