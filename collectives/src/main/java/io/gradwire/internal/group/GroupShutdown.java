package io.gradwire.internal.group;

import io.gradwire.Communicator;
import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.internal.protocol.LeaveProtocol;
import io.gradwire.internal.settings.WorkerSettings;
import java.time.Duration;
import java.util.Optional;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Implements {@code leave} and {@code close} for a {@link GroupCommunicator}. */
final class GroupShutdown {
  private static final Logger LOG = LoggerFactory.getLogger(GroupShutdown.class);

  private final GroupMember member;
  private final WorkerSettings settings;
  private final ProtocolRunner runner;
  private final CallQueue callQueue;
  private final String errorPrefix;
  private final Runnable freeResources;
  private boolean freed;

  /** {@code freeResources} frees everything that the member holds apart from its network. */
  GroupShutdown(GroupMember member, Runnable freeResources) {
    this.member = member;
    this.freeResources = freeResources;
    settings = member.settings;
    runner = member.runner;
    callQueue = member.queue;
    errorPrefix = member.subgroupTree.errorPrefix();
  }

  /** See {@link Communicator#leave}. */
  boolean leave(Duration limit) {
    long startNs = System.nanoTime();
    try {
      Optional<Boolean> left =
          callQueue.runBeforeNextCall(
              limit, () -> leaveBetweenCalls(limit.minusNanos(System.nanoTime() - startNs)));
      if (left.isPresent()) {
        return left.get();
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
    callQueue.end(errorPrefix + "this worker has left the group");
    runner.cancel("this worker left the group during the call");
    callQueue.runBetweenCalls(runner::closeConnections);
    return false;
  }

  private boolean leaveBetweenCalls(Duration limit) {
    boolean intact = member.isIntact();
    callQueue.end(errorPrefix + "this worker has left the group");
    if (!intact) {
      return false;
    }
    long startNs = System.nanoTime();
    LeaveProtocol.Outcome outcome;
    try {
      outcome = runLeaveProtocol(true, limit);
    } catch (GradwireException e) {
      LOG.warn("Rank {} left, but {}", member.rank, e.getMessage());
      return false;
    } finally {
      // The process may exit as soon as this returns.
      Duration left = limit.minusNanos(System.nanoTime() - startNs);
      if (!member.environment.handOverCoordination(left)) {
        LOG.warn(
            "Rank {} has left, but no member has taken over its part in coordinating", member.rank);
      }
    }
    if (outcome == LeaveProtocol.Outcome.HANDED_OVER) {
      LOG.info("Rank {} has left the group, and handed its residuals to a member", member.rank);
      return true;
    } else if (outcome == LeaveProtocol.Outcome.LEFT) {
      LOG.info("Rank {} has left the group", member.rank);
      return settings.isElastic();
    } else if (outcome == LeaveProtocol.Outcome.NO_SUCCESSOR) {
      LOG.warn("Rank {} has left the group, but no member has taken its residuals", member.rank);
    }
    return false;
  }

  private LeaveProtocol.Outcome runLeaveProtocol(boolean handsOver, Duration timeout) {
    try {
      return runner.await(
          protocol -> protocol.leave(handsOver),
          timeout.isNegative() ? Duration.ZERO : timeout,
          "allow more time");
    } finally {
      runner.closeConnections();
    }
  }

  /** See {@link Communicator#close}. */
  void close() {
    boolean left = callQueue.hasEnded();
    callQueue.end(errorPrefix + "the communicator is closed");
    // close() runs at the end of a try block, and must not cut short a residual handover that
    // leave() is running on another thread.
    if (!left) {
      runner.cancel("the communicator was closed during the call");
    }
    member.subgroupTree.close(() -> free(left));
  }

  private void free(boolean left) {
    callQueue.runBetweenCalls(
        () -> {
          if (freed) {
            return;
          }
          freed = true;
          runner.cancel(null);
          // An earlier interrupt must not keep our last round from the peers; only a new one ends
          // the wait.
          boolean interrupted = Thread.interrupted();
          try {
            if (!left && (runner.failure() == null || runner.hasUnreportedFailure())) {
              confirmLastRound();
            }
          } finally {
            runner.closeConnections();
            boolean clean = runner.failure() == null && !left;
            member.environment.close(
                clean ? settings.transport().peerTimeout() : NettyEnvironment.FAILURE_LINGER,
                clean);
            member.subgroupTree.releaseName(clean ? member.environment.incarnation() : 0);
            runner.awaitBackgroundThread();
            freeResources.run();
            if (interrupted) {
              Thread.currentThread().interrupt();
            }
          }
        });
  }

  /**
   * Waits until the last round is final. Only an elastic group redoes rounds, so only there can a
   * worker exit with a result that the others replace.
   */
  private void confirmLastRound() {
    try {
      if (runLeaveProtocol(false, settings.callTimeout()) == LeaveProtocol.Outcome.EVICTED
          && member.hasResult) {
        throw new GroupLostException(
            errorPrefix
                + "rank "
                + member.rank
                + " was evicted before it closed, so its last result may not be the group's; use a"
                + " member's, and raise GRADWIRE_PEER_TIMEOUT if this worker was only slow");
      }
    } catch (GradwireException e) {
      // A worker that trains through parameter servers may never join its group, and then loses
      // nothing when the group ends.
      if (settings.isElastic() && (member.hasResult || !settings.serverSettings().hasServers())) {
        throw e;
      }
      LOG.debug("Closing without every peer's confirmation", e);
    }
  }
}
