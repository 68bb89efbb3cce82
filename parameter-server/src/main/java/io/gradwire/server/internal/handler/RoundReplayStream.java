package io.gradwire.server.internal.handler;

import io.gradwire.internal.wire.ChunkedMessage;
import io.gradwire.server.internal.state.DeltaLog;
import io.gradwire.server.internal.wire.PullSpec;
import io.gradwire.server.internal.wire.ServerMessageBodies;
import io.gradwire.server.internal.wire.ServerReply;
import org.jspecify.annotations.Nullable;

/**
 * The reply to a pull of an averaging-only tensor. It sends the last round's mean, or every round
 * since a given version with its summary.
 */
final class RoundReplayStream extends ReplyStream {
  private final DeltaLog deltaLog;
  private final boolean sendsAllRounds;
  private long targetVersion;
  private long sentVersion;
  private boolean summarySent;

  RoundReplayStream(ServerReply.Answer answer, DeltaLog deltaLog, PullSpec pullSpec) {
    super(answer);
    this.deltaLog = deltaLog;
    sendsAllRounds = pullSpec.kind() == PullSpec.Kind.ROUNDS;
    targetVersion = deltaLog.version();
    sentVersion = sendsAllRounds ? pullSpec.version() : Math.max(0, targetVersion - 1);
  }

  @Override
  @Nullable ChunkedMessage next() {
    while (sentVersion < targetVersion) {
      long version = sentVersion + 1;
      DeltaLog.Entry entry = deltaLog.at(version);
      if (entry == null && sendsAllRounds) {
        setResult(ServerReply.Status.EXPIRED, targetVersion, false);
        return null;
      } else if (entry == null) {
        targetVersion = deltaLog.version();
        sentVersion = targetVersion - 1;
      } else if (sendsAllRounds && !summarySent) {
        summarySent = true;
        return attachment(
            ServerReply.AttachmentKind.SUMMARY, version, ServerMessageBodies.of(entry.summary()));
      } else {
        summarySent = false;
        sentVersion = version;
        if (entry.frame() != null) {
          validWhile(() -> deltaLog.at(version) != null);
          return attachment(ServerReply.AttachmentKind.DELTA, version, entry.frame());
        }
      }
    }
    setResult(ServerReply.Status.OK, targetVersion, true);
    return null;
  }

  @Override
  void onInvalidated() {
    sentVersion--;
  }
}
