package io.gradwire.internal.group;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.NotJoinedException;
import io.gradwire.internal.membership.MembershipView;
import io.gradwire.internal.protocol.MemberStateMachine;
import io.gradwire.internal.protocol.PeerTransfer;
import io.gradwire.internal.protocol.ProtocolTask;
import io.gradwire.internal.telemetry.GroupTelemetry;
import io.gradwire.transport.internal.ErrorText;
import io.gradwire.transport.internal.UnitParser;
import io.gradwire.transport.internal.runner.ProtocolEventQueue;
import io.gradwire.transport.internal.runner.ProtocolThread;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.locks.Lock;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Runs a {@link MemberStateMachine} on real threads, feeding it the events of a {@link
 * ProtocolEventQueue}. During a call the caller's thread runs it, so that a round needs no handoff
 * between threads. Between calls a {@link ProtocolThread} runs it, so that a view change, a redial
 * or a joiner never waits for this worker's next call. The first failure is permanent.
 */
final class ProtocolRunner {
  private static final String INTERRUPTED =
      "the call was interrupted, so this worker left the group";

  private final MemberStateMachine protocol;
  private final ProtocolEventQueue eventQueue;
  private final GroupTelemetry telemetry;

  /** Names the sub-group at the start of each error message. Empty for the world. */
  private final String errorPrefix;

  private final ProtocolThread backgroundThread;
  private final Lock protocolLock;
  private volatile @Nullable String cancelReason;
  private volatile @Nullable Throwable failure;

  /** Whether the failure has been thrown to a caller. The background thread may detect it first. */
  private volatile boolean failureReported;

  /** The newest view while this worker is joining, and otherwise null. */
  private volatile @Nullable MembershipView viewWhileJoining;

  private int lastObservedView;

  ProtocolRunner(
      MemberStateMachine protocol,
      ProtocolEventQueue eventQueue,
      String errorPrefix,
      GroupTelemetry telemetry) {
    this.telemetry = telemetry;
    this.errorPrefix = errorPrefix;
    this.protocol = protocol;
    this.eventQueue = eventQueue;
    backgroundThread = new ProtocolThread(eventQueue, MemberStateMachine.TICK_NS);
    protocolLock = backgroundThread.lock();
  }

  void startBackgroundThread() {
    backgroundThread.start("gradwire-protocol", new BackgroundHandler());
  }

  /** Waits for the background thread, which ends as soon as the event queue is closed. */
  void awaitBackgroundThread() {
    backgroundThread.stop(NettyEnvironment.FAILURE_LINGER);
  }

  private final class BackgroundHandler implements ProtocolThread.Handler {
    @Override
    public void react() {
      advance();
    }

    /** The thread goes on, so that the other members receive the cause. */
    @Override
    public boolean survives(Throwable cause) {
      fail(cause);
      return true;
    }

    @Override
    public void stopped(@Nullable Throwable cause) {
      if (cause != null) {
        fail(new GroupLostException("the communicator's background thread was interrupted"));
      }
    }
  }

  private void advance() {
    eventQueue.drain();
    protocol.advance();
    MembershipView membershipView = protocol.latestView();
    if (membershipView != null && membershipView.number() != lastObservedView) {
      lastObservedView = membershipView.number();
      telemetry.reportView(lastObservedView, membershipView.ranks());
    }
    if (protocol.isActiveMember()) {
      viewWhileJoining = null;
    } else if (membershipView != null || viewWhileJoining == null) {
      viewWhileJoining = membershipView != null ? membershipView : new MembershipView(1, List.of());
    }
  }

  @Nullable MembershipView viewWhileJoining() {
    return viewWhileJoining;
  }

  @Nullable Throwable failure() {
    return failure;
  }

  @Nullable Throwable thrownFailure() {
    return failureReported ? failure : null;
  }

  boolean hasUnreportedFailure() {
    return failure != null && !failureReported;
  }

  /** Throws if the group has failed. */
  void requireIntact() {
    Throwable earlier = failure;
    if (earlier != null) {
      String message =
          errorPrefix
              + (failureReported ? "the group failed earlier: " : "")
              + ErrorText.reason(earlier);
      failureReported = true;
      throw earlier instanceof MismatchException
          ? new MismatchException(message)
          : new GroupLostException(message);
    }
  }

  /** Makes the current wait and all later ones fail with this reason. Null allows waits again. */
  void cancel(@Nullable String reason) {
    cancelReason = reason;
    eventQueue.wake();
  }

  /**
   * Starts a task and waits for it. Any failure takes this worker out of the group, because the
   * others may have finished the round that it could not.
   *
   * @param remedy the advice at the end of the timeout's error message
   */
  <T> T await(
      Function<MemberStateMachine, ProtocolTask<T>> start, Duration timeout, String remedy) {
    protocolLock.lock();
    try {
      eventQueue.setCallerWaiting(true);
      requireIntact();
      return runOrFail(() -> runUntilDone(start.apply(protocol), timeout, remedy));
    } finally {
      protocolLock.unlock();
      eventQueue.setCallerWaiting(false);
    }
  }

  /** Starts a send or a receive on whichever thread runs the protocol next. */
  void start(PeerTransfer transfer) {
    eventQueue.post(
        () -> protocol.start(transfer),
        () ->
            transfer.fail(GroupLostException::new, "the communicator was closed during the call"));
  }

  /**
   * Takes this worker out of the group after an interrupt of a thread that is not running the
   * protocol. Returns the exception to throw.
   */
  RuntimeException failOnInterrupt(String callPrefix) {
    GroupLostException cause = new GroupLostException(callPrefix + INTERRUPTED);
    abandon(cause);
    Thread.currentThread().interrupt();
    return withGroupPrefix(cause);
  }

  /** Takes this worker out of the group, and sends the cause to the other members. */
  void abandon(GradwireException cause) {
    cancel(cause.getMessage());
    fail(cause);
    failureReported = true;
  }

  /** Returns a transfer's error for its caller, who thereby learns if the group has failed. */
  RuntimeException report(RuntimeException error) {
    if (failure != null) {
      failureReported = true;
    }
    return withGroupPrefix(error);
  }

  private <T> T runUntilDone(ProtocolTask<T> task, Duration timeout, String remedy) {
    long startNs = System.nanoTime();
    while (true) {
      advance();
      T outcome = task.poll();
      if (outcome != null) {
        return outcome;
      }
      long nowNs = System.nanoTime();
      long leftNs = timeout.toNanos() - (nowNs - startNs);
      if (cancelReason != null) {
        throw new GroupLostException(task.errorPrefix() + cancelReason);
      }
      if (leftNs <= 0) {
        throw new GroupLostException(
            String.format(
                Locale.ROOT,
                "%sno result after %s: %s; %s",
                task.errorPrefix(),
                UnitParser.format(timeout),
                protocol.describeWait(),
                remedy));
      }
      try {
        List<Integer> awaitedRanks = telemetry.isEnabled() ? protocol.awaitedRanks() : List.of();
        eventQueue.runNext(protocol.isBusy() ? 0 : Math.min(leftNs, MemberStateMachine.TICK_NS));
        telemetry.reportWait(awaitedRanks, nowNs);
      } catch (InterruptedException e) {
        Thread.currentThread().interrupt();
        throw new GroupLostException(task.errorPrefix() + INTERRUPTED);
      }
    }
  }

  /**
   * Runs work whose failure would leave this member out of step with the others. Such a failure
   * takes the member out of the group.
   */
  <T> T runOrFail(Supplier<T> work) {
    try {
      return work.get();
    } catch (RuntimeException | Error e) {
      fail(e);
      failureReported = true;
      if (e instanceof GradwireException ours) {
        throw withGroupPrefix(ours);
      }
      throw e;
    }
  }

  /**
   * Returns the same failure with the sub-group's name in front of its message. The protocol's
   * errors never have it, and get it as they leave this class.
   */
  private RuntimeException withGroupPrefix(RuntimeException failed) {
    if (errorPrefix.isEmpty()) {
      return failed;
    }
    String message = errorPrefix + failed.getMessage();
    RuntimeException prefixed;
    if (failed instanceof MismatchException) {
      prefixed = new MismatchException(message);
    } else if (failed instanceof GroupLostException) {
      prefixed = new GroupLostException(message);
    } else if (failed instanceof NotJoinedException) {
      prefixed = new NotJoinedException(message);
    } else if (failed instanceof IllegalStateException) {
      prefixed = new IllegalStateException(message, failed.getCause());
    } else {
      return failed;
    }
    prefixed.setStackTrace(failed.getStackTrace());
    return prefixed;
  }

  private void fail(Throwable cause) {
    protocolLock.lock();
    try {
      if (failure == null) {
        failure = cause;
        telemetry.reportFailure(ErrorText.reason(cause));
        protocol.abort(cause instanceof MismatchException, ErrorText.reason(cause));
      }
    } catch (IllegalStateException noMemory) {
      cause.addSuppressed(noMemory);
    } finally {
      protocolLock.unlock();
    }
  }

  /** Closes every connection gracefully. */
  void closeConnections() {
    protocolLock.lock();
    try {
      protocol.close();
    } finally {
      protocolLock.unlock();
    }
  }
}
