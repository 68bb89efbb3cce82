package io.gradwire.internal.group;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.protocol.GroupProtocol;
import io.gradwire.internal.protocol.PeerTransfer;
import io.gradwire.internal.protocol.ProtocolTask;
import io.gradwire.internal.watch.CallEvent;
import io.gradwire.internal.watch.GroupTelemetry;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Orders a communicator's public calls, blocking and asynchronous, and passes them to the {@link
 * ProtocolRunner}. Collective calls run one at a time; sends and receives run concurrently with
 * them. Another thread may leave or close between two calls.
 */
final class CallQueue {
  /** The ranks to which a {@link PeerChannel} is open. */
  final Set<Integer> openChannels = ConcurrentHashMap.newKeySet();

  /** Fair, so that a thread that waits to leave goes before the training thread's next call. */
  private final ReentrantLock lock = new ReentrantLock(true);

  private final AtomicInteger priorityWaiters = new AtomicInteger();
  private final ProtocolRunner runner;
  private final AsyncCallExecutor asyncCalls = new AsyncCallExecutor();
  private final GroupTelemetry telemetry;
  private volatile @Nullable String endReason;

  CallQueue(ProtocolRunner runner, GroupTelemetry telemetry) {
    this.telemetry = telemetry;

    this.runner = runner;
  }

  /** Makes every later call fail with this reason. */
  void end(String reason) {
    endReason = reason;
  }

  boolean hasEnded() {
    return endReason != null;
  }

  private void requireOpen() {
    String reason = endReason;
    if (reason != null) {
      throw new IllegalStateException(reason);
    }
  }

  void awaitAsyncCalls() {
    try {
      asyncCalls.awaitEarlier();
    } catch (InterruptedException e) {
      throw runner.withGroupPrefix(runner.failOnInterrupt(""));
    }
  }

  /** Runs a public call on another thread, after all earlier ones. */
  <T> CompletableFuture<T> callAsync(Supplier<T> call) {
    requireOpen();
    return asyncCalls.submit(call);
  }

  @SuppressWarnings("FutureReturnValueIgnored") // The action cannot fail.
  CompletableFuture<Void> transferAsync(PeerTransfer transfer) {
    requireOpen();
    runner.requireIntact();
    CompletableFuture<Void> prefixed = new CompletableFuture<>();
    CompletableFuture<Void> outcome = asyncCalls.track(prefixed);
    long startNs = System.nanoTime();
    transfer
        .completion()
        .whenComplete(
            (none, failure) -> {
              if (failure == null) {
                recordTransfer(transfer, startNs);
                prefixed.complete(null);
              } else {
                runner.markFailureReported();
                prefixed.completeExceptionally(runner.withGroupPrefix((RuntimeException) failure));
              }
            });
    runner.start(transfer, asyncCalls.earlierCallsPending());
    return outcome;
  }

  private void recordTransfer(PeerTransfer transfer, long startNs) {
    telemetry.reportCall(
        transfer.isSend() ? "send" : "receive", CallEvent.NO_ROUND, startNs, transfer::stats);
  }

  /** Runs a send or a receive, and waits for it. The transfer enforces its own deadline. */
  void transfer(PeerTransfer transfer) {
    requireOpen();
    runner.requireIntact();
    long startNs = System.nanoTime();
    runner.start(transfer, asyncCalls.earlierCallsPending());
    try {
      transfer.completion().get();
      telemetry.reportWait(List.of(transfer.rank()), startNs);
      recordTransfer(transfer, startNs);
    } catch (ExecutionException e) {
      runner.markFailureReported();
      throw runner.withGroupPrefix(
          (RuntimeException) requireNonNull(e.getCause()).fillInStackTrace());
    } catch (InterruptedException e) {
      throw runner.withGroupPrefix(runner.failOnInterrupt(transfer.errorPrefix()));
    }
  }

  /**
   * Waits for earlier asynchronous calls, then runs one public call. Throws if the group has failed
   * or another thread is inside a call.
   */
  <T> T call(Supplier<T> body) {
    awaitAsyncCalls();
    lockForCall();
    try {
      requireOpen();
      runner.requireIntact();
      return body.get();
    } finally {
      lock.unlock();
    }
  }

  /** Waits for a thread that is leaving, but not for another call, which is a misuse. */
  private void lockForCall() {
    if (priorityWaiters.get() > 0) {
      lock.lock();
    } else if (!lock.tryLock()) {
      if (priorityWaiters.get() == 0) {
        requireOpen();
        throw new IllegalStateException(
            "another thread is inside a call of this communicator; make one call at a time, in the"
                + " same order on every rank");
      }
      lock.lock();
    }
  }

  /** Waits for any running call, and then runs an action that must not overlap one. */
  void runBetweenCalls(Runnable action) {
    lock.lock();
    try {
      action.run();
    } finally {
      lock.unlock();
    }
  }

  /**
   * Runs an action before any further call. Returns empty if the running call outlasts the timeout.
   */
  <T> Optional<T> runBeforeNextCall(Duration timeout, Supplier<T> action)
      throws InterruptedException {
    priorityWaiters.incrementAndGet();
    try {
      if (!lock.tryLock(timeout.toNanos(), TimeUnit.NANOSECONDS)) {
        return Optional.empty();
      }
      try {
        return Optional.of(action.get());
      } finally {
        lock.unlock();
      }
    } finally {
      priorityWaiters.decrementAndGet();
    }
  }

  /** Stops the threads. Call it only once every remaining call fails immediately. */
  void close() {
    asyncCalls.close(NettyEnvironment.FAILURE_LINGER);
  }

  /** Runs a public call that consists of one protocol task. */
  <T> T await(Function<GroupProtocol, ProtocolTask<T>> start, Duration timeout, String remedy) {
    return call(() -> runner.await(start, timeout, remedy));
  }
}
