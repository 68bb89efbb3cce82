package io.gradwire.server.internal.handler;

import io.gradwire.compress.Frame;
import io.gradwire.internal.wire.ChunkedMessage;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.server.internal.state.ServerShardState;
import io.gradwire.server.internal.wire.PullSpec;
import io.gradwire.server.internal.wire.ServerMessageBodies;
import io.gradwire.server.internal.wire.ServerReply.Answer;
import io.gradwire.server.internal.wire.ServerReply.Attachment;
import io.gradwire.server.internal.wire.ServerReply.AttachmentKind;
import io.gradwire.server.internal.wire.ServerReply.Status;
import io.gradwire.transport.internal.Connection;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;

/**
 * Sends one reply to a client as fast as the connection accepts it: attachments, then values or
 * deltas, then the answer. It holds a position in the tensor's data and no copy, so a slow client
 * costs the server no memory. If the delta log drops an entry that is still needed, the subclass
 * falls back to the current data.
 */
class ReplyStream {
  private final Deque<ChunkedMessage> attachments = new ArrayDeque<>();
  private Answer answer;
  private final Frame answerBody;
  private @Nullable ChunkedMessage current;
  private BooleanSupplier isCurrentValid = () -> true;
  private boolean answering;

  ReplyStream(Answer answer) {
    this(answer, ServerMessageBodies.NONE);
  }

  ReplyStream(Answer answer, Frame answerBody) {
    this.answer = answer;
    this.answerBody = answerBody;
  }

  /** Creates a reply with the tensor data that the client asked for. */
  static ReplyStream of(Answer answer, ServerShardState shardState, PullSpec pullSpec) {
    if (pullSpec.kind() == PullSpec.Kind.NOTHING) {
      return new ReplyStream(answer);
    }
    return shardState.identity().descriptor().isAveragingOnly()
        ? new RoundReplayStream(answer, shardState.values().deltaLog(), pullSpec)
        : new PullReplyStream(answer, shardState, pullSpec);
  }

  /** Adds an attachment, which is sent before the tensor data. */
  final ReplyStream withAttachment(AttachmentKind kind, long version, byte[] bytes) {
    return withAttachment(kind, version, ServerMessageBodies.of(bytes));
  }

  final ReplyStream withAttachment(AttachmentKind kind, long version, Frame body) {
    attachments.add(attachment(kind, version, body));
    return this;
  }

  static ChunkedMessage attachment(AttachmentKind kind, long version, Frame body) {
    return new ChunkedMessage(new Attachment(kind, version, 0)::write, body);
  }

  /** Returns the next message to send, or null when only the answer is left. */
  @Nullable ChunkedMessage next() {
    return null;
  }

  /**
   * Called when the message that {@link #next} last returned became invalid before it was fully
   * sent.
   */
  void onInvalidated() {}

  /**
   * Sets the condition under which the body that {@link #next} is about to return stays unchanged.
   */
  final void validWhile(BooleanSupplier condition) {
    isCurrentValid = condition;
  }

  final void setResult(Status status, long version, boolean exact) {
    answer = answer.with(status, version, exact);
  }

  /**
   * Queues as much as the connection accepts, and returns whether the whole reply has been queued.
   */
  final boolean sendAvailable(Connection connection, ProtocolEnvironment environment) {
    while (connection.isWritable()) {
      if (current != null && !isCurrentValid.getAsBoolean()) {
        current = null;
        onInvalidated();
      }
      if (current == null) {
        isCurrentValid = () -> true;
        current = attachments.isEmpty() ? next() : attachments.remove();
      }
      if (current == null) {
        answering = true;
        current = new ChunkedMessage(answer::write, answerBody);
      }
      current.sendNext(connection, environment);
      if (current.isSent()) {
        current = null;
        if (answering) {
          return true;
        }
      }
    }
    return false;
  }
}
