package io.gradwire.server.internal.handler;

import io.gradwire.internal.wire.ChunkedMessage;
import io.gradwire.server.internal.config.ServerShardRange;
import io.gradwire.server.internal.state.DeltaLog;
import io.gradwire.server.internal.state.ServerShardState;
import io.gradwire.server.internal.state.ServerShardValues;
import io.gradwire.server.internal.wire.PullSpec;
import io.gradwire.server.internal.wire.ServerReply.Answer;
import io.gradwire.server.internal.wire.ServerReply.Attachment;
import io.gradwire.server.internal.wire.ServerReply.AttachmentKind;
import io.gradwire.server.internal.wire.ServerReply.Status;
import org.jspecify.annotations.Nullable;

/**
 * The reply to a pull. It brings the client's copy of a range up to date, by sending either the
 * deltas since the client's version or all values.
 *
 * <p>Values are read straight from the live range, so each chunk has the version at which it was
 * sent. The deltas from the first of those versions to the last follow, and the client adds each
 * delta to the chunks that are older. If the delta log no longer has them, the client's copy
 * remains a mixture of versions.
 */
final class PullReplyStream extends ReplyStream {
  private final ServerShardValues values;
  private final DeltaLog deltaLog;
  private final ServerShardRange range;
  private final PullSpec pullSpec;
  private boolean planned;
  private boolean sendsAllValues;
  private long offset;
  private long end;
  private long firstVersion;
  private long sentVersion;
  private long targetVersion;

  PullReplyStream(Answer answer, ServerShardState shardState, PullSpec pullSpec) {
    super(answer);
    values = shardState.values();
    deltaLog = values.deltaLog();
    range = shardState.identity().range();
    this.pullSpec = pullSpec;
  }

  private void plan(boolean byDeltas) {
    planned = true;
    sendsAllValues = !byDeltas;
    offset = 0;
    end =
        byDeltas
            ? 0
            : pullSpec.version() >= values.assignedVersion()
                ? range.nonFrozen().length()
                : range.length();
    targetVersion = values.version();
    firstVersion = byDeltas ? pullSpec.version() : targetVersion;
    sentVersion = firstVersion;
  }

  @Override
  @Nullable ChunkedMessage next() {
    if (!planned || (sendsAllValues && values.assignedVersion() > firstVersion)) {
      plan(
          !planned
              && pullSpec.kind() == PullSpec.Kind.DELTAS
              && deltaLog.covers(pullSpec.version()));
    }
    if (offset < end) {
      long length = Math.min(Attachment.MAX_VALUES, end - offset);
      targetVersion = values.version();
      Attachment header = new Attachment(AttachmentKind.VALUES, targetVersion, offset);
      offset += length;
      return new ChunkedMessage(header::write, values.slice(header.offset(), length));
    }
    while (sentVersion < targetVersion) {
      long version = sentVersion + 1;
      DeltaLog.Entry entry = deltaLog.at(version);
      if (entry == null) {
        return fallBack();
      }
      sentVersion = version;
      if (entry.frame() != null) {
        validWhile(() -> deltaLog.at(version) != null);
        return attachment(AttachmentKind.DELTA, version, entry.frame());
      }
    }
    setResult(Status.OK, targetVersion, true);
    return null;
  }

  private @Nullable ChunkedMessage fallBack() {
    if (sendsAllValues) {
      setResult(Status.OK, firstVersion, false);
      return null;
    }
    plan(false);
    return next();
  }

  @Override
  void onInvalidated() {
    sentVersion--;
  }
}
