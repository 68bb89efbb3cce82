package io.gradwire.internal.membership;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.internal.membership.CoordinatorMessage.Reply;
import io.gradwire.internal.membership.CoordinatorMessage.Waiting;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.transport.internal.CloseReason;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/** What a {@link CoordinatorClient} is waiting for or has failed of, in words for its errors. */
final class MembershipRequestStatus {
  /** If a rank's holder has died silently, it is evicted within the peer timeout and this. */
  private static final long EVICTION_MARGIN_NS = 2_000_000_000;

  private final ProtocolConfig config;
  private final CoordinatorSearch search;
  private String text;
  private String lastRejection = "";

  /** Whether the text is a node's explanation of why there is no coordinator. */
  private boolean explained;

  private long rankTakenDeadlineNs = Long.MAX_VALUE;
  private @Nullable GradwireException failure;

  MembershipRequestStatus(ProtocolConfig config, CoordinatorSearch search) {
    this.config = config;
    this.search = search;
    text = config.coordinatorName(search.address()) + " did not answer";
  }

  private String ofCoordinator(String phrase) {
    return config.coordinatorName(search.address()) + " " + phrase;
  }

  String text() {
    return text;
  }

  String lastRejection() {
    return lastRejection;
  }

  void throwIfFailed() {
    if (failure != null) {
      throw failure;
    }
  }

  void onWaiting(Waiting waiting) {
    lastRejection = waiting.lastRejection();
    text =
        waiting.absent().stream().map(rank -> "rank " + rank).collect(Collectors.joining(", "))
            + (waiting.absent().size() == 1 ? " has" : " have")
            + " not joined";
  }

  void onView() {
    explained = false;
    lastRejection = "";
    text = ofCoordinator("has issued no new view");
  }

  void onRedirect(String reason) {
    explained = !reason.isEmpty();
    text = explained ? reason : text;
  }

  void onReply(Reply reply, long nowNs) {
    String reason = reply.reason();
    switch (reply.decision()) {
      case REFUSED -> failure = new MismatchException("cannot join: " + reason);
      case ENDED ->
          failure =
              new GroupLostException(
                  "cannot join: "
                      + ofCoordinator(reason)
                      + (config.groupConfig().isSubgroup()
                          ? "; see the other ranks' logs for the cause"
                          : "; start all ranks again to run another"));
      case REVOKED -> failure = revokedError(ofCoordinator(reason));
      case BUSY -> text = ofCoordinator(reason);
      case TAKEN -> {
        text = reason;
        rankTakenDeadlineNs =
            Math.min(rankTakenDeadlineNs, nowNs + config.peerTimeoutNs() + EVICTION_MARGIN_NS);
        if (nowNs >= rankTakenDeadlineNs) {
          failure = new MismatchException("cannot join: " + reason);
        }
      }
      case SEND_VIEW ->
          text = ofCoordinator("has lost its view file, and waits to hear from every member");
      case EVICTED -> {}
    }
  }

  /** This is not a {@link MismatchException}, which would end the job for the others too. */
  private static GroupLostException revokedError(String cause) {
    return new GroupLostException("this worker is out of the group: " + cause);
  }

  void onMalformed(MalformedMessageException cause) {
    failure = new GroupLostException(ofCoordinator(cause.messageWithRemedy()));
  }

  void onClosed(CloseReason closeReason, String reason, boolean hasView) {
    // What a living voter has said explains more than a dead one's silence.
    text = explained && !search.areAllVotersGone() ? text : ofCoordinator(reason);
    boolean denied =
        (closeReason == CloseReason.INCOMPATIBLE || closeReason == CloseReason.DENIED)
            && search.onDenied();
    if (denied && !hasView) {
      failure = new MismatchException("cannot join: " + ofCoordinator(reason));
    } else if (denied && closeReason == CloseReason.DENIED) {
      failure = revokedError(ofCoordinator(reason));
    }
  }

  /** The world has formed, so rank 0 had already started, and is now gone with its coordinator. */
  void onRankZeroGoneBeforeSubgroup() {
    failure =
        new GroupLostException(
            "the group did not form: "
                + text
                + "; keep that worker open until the groups have formed, as a barrier does, or"
                + " set GRADWIRE_COORDINATOR");
  }

  /** Rank 0 is gone with its coordinator, which had last said what the group was waiting for. */
  void onRankZeroGoneWhile(String waitingFor) {
    text += ", while " + waitingFor;
    failure = config.joinFailure(text, lastRejection);
  }
}
