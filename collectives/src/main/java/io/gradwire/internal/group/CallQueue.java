package io.gradwire.internal.group;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.call.TensorTransfer;
import io.gradwire.internal.protocol.GroupProtocol;
import io.gradwire.internal.protocol.PeerTransfer;
import io.gradwire.internal.protocol.ProtocolTask;
import io.gradwire.internal.watch.CallEvent;
import io.gradwire.internal.watch.GroupTelemetry;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.function.Function;
import java.util.function.Supplier;

/**
 * Orders a communicator's public calls, blocking and asynchronous, and passes them to the {@link
 * ProtocolRunner}. Collective calls run one at a time; sends and receives run concurrently with
 * them.
 */
final class CallQueue {
  /** The ranks to which a {@link PeerChannel} is open. */
  final Set<Integer> openChannels = ConcurrentHashMap.newKeySet();

  private final CallLock callLock;
  private final ProtocolRunner runner;
  private final AsyncCallExecutor asyncCalls = new AsyncCallExecutor();
  private final GroupTelemetry telemetry;

  CallQueue(CallLock callLock, ProtocolRunner runner, GroupTelemetry telemetry) {
    this.telemetry = telemetry;
    this.callLock = callLock;
    this.runner = runner;
  }

  boolean hasEnded() {
    return callLock.hasEnded();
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
    callLock.requireOpen();
    return asyncCalls.submit(call);
  }

  CompletableFuture<Void> transferAsync(TensorTransfer tensorTransfer) {
    return transferAsync(tensorTransfer, tensorTransfer.completion());
  }

  @SuppressWarnings("FutureReturnValueIgnored") // The action cannot fail.
  CompletableFuture<Void> transferAsync(PeerTransfer transfer, CompletableFuture<Void> completion) {
    callLock.requireOpen();
    runner.requireIntact();
    CompletableFuture<Void> prefixed = new CompletableFuture<>();
    CompletableFuture<Void> outcome = asyncCalls.track(prefixed);
    long startNs = System.nanoTime();
    completion.whenComplete(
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

  void transfer(TensorTransfer tensorTransfer) {
    transfer(tensorTransfer, tensorTransfer.completion());
  }

  /** Runs a send or a receive, and waits for it. The transfer enforces its own deadline. */
  void transfer(PeerTransfer transfer, CompletableFuture<Void> completion) {
    callLock.requireOpen();
    runner.requireIntact();
    long startNs = System.nanoTime();
    runner.start(transfer, asyncCalls.earlierCallsPending());
    try {
      completion.get();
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
    return callLock.call(
        () -> {
          runner.requireIntact();
          return body.get();
        });
  }

  void runBetweenCalls(Runnable action) {
    awaitAsyncCalls();
    callLock.runBetweenCalls(action);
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
