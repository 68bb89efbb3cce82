package io.gradwire.internal.group;

import static java.util.Objects.requireNonNull;

import io.gradwire.NotJoinedException;
import io.gradwire.Round;
import io.gradwire.View;
import io.gradwire.internal.call.CollectiveOp;
import io.gradwire.internal.call.ReducerRegistry;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.membership.MembershipView;
import io.gradwire.internal.protocol.MemberStateMachine;
import io.gradwire.internal.protocol.PeerTransfer;
import io.gradwire.internal.protocol.ProtocolTask;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.telemetry.CallEvent;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Stream;

/**
 * This worker as a member of one group. It takes the calls of a {@link GroupCommunicator} through
 * the {@link CallQueue} to the {@link ProtocolRunner}, and keeps the view of the latest round.
 * Collective calls run one at a time; sends and receives run concurrently with them.
 */
final class GroupMember {
  private static final String TIMEOUT_REMEDY = "raise GRADWIRE_CALL_TIMEOUT if it is only slow";

  /**
   * The timeout for joining, which has its own deadlines. Those pause while a state transfer makes
   * progress.
   */
  static final Duration NO_LIMIT = Duration.ofDays(365);

  final WorkerSettings settings;
  final NettyEnvironment environment;
  final SubgroupTree subgroupTree;
  final ReducerRegistry reducers;
  final MemberStateMachine protocol;
  final ProtocolRunner runner;
  final CallQueue queue = new CallQueue();
  final int rank;

  /** The ranks to which a {@link PeerChannel} is open. */
  final Set<Integer> openChannels = ConcurrentHashMap.newKeySet();

  /** Whether the program has had a round's result, which an eviction would put in doubt. */
  volatile boolean hasResult;

  private final Consumer<Boolean> onLeaderAnswer;
  private volatile DefaultView view;
  private boolean rejoinsAfterEviction = true;

  /** Blocks until the group has formed, or this worker is connected to a running one. */
  GroupMember(WorkerSettings settings, NettyEnvironment environment, SubgroupTree subgroupTree) {
    this.settings = settings;
    this.environment = environment;
    this.subgroupTree = subgroupTree;
    reducers = new ReducerRegistry(settings.kernels());
    environment.setTrainingSource(subgroupTree.telemetry.observers().training()::progress);
    protocol = environment.open(settings, reducers);
    onLeaderAnswer = protocol.leaderTracker()::answered;
    if (settings.serverSettings().hasServers()) {
      protocol.leaderTracker().followViews();
    }
    runner =
        new ProtocolRunner(
            protocol, environment.eventQueue(), subgroupTree.errorPrefix(), subgroupTree.telemetry);
    subgroupTree.setJoiningRunner(runner);
    MembershipView first = awaitView();
    rank = protocol.rank();
    view =
        first.ranks().contains(rank)
            ? DefaultView.of(first.number(), first.ranks(), rank, false)
            : viewAsJoiner(first);
    if (settings.size() > 1) {
      runner.startBackgroundThread();
    }
  }

  /** Returns the newest view, once there is one. */
  MembershipView awaitView() {
    return runner.await(MemberStateMachine::join, NO_LIMIT, TIMEOUT_REMEDY);
  }

  /** Returns the view as it would be with this joiner in it. */
  private DefaultView viewAsJoiner(MembershipView without) {
    List<Integer> ranks =
        Stream.concat(without.ranks().stream(), Stream.of(rank)).distinct().sorted().toList();
    return DefaultView.of(without.number(), ranks, rank, true);
  }

  View view() {
    MembershipView joiningView = runner.viewWhileJoining();
    DefaultView last = view;
    if (joiningView == null || !isIntact()) {
      boolean leads =
          protocol.leaderTracker().leader() == rank
              && !last.isJoining()
              && !reducers.staleWeightGuard().hasStaleWeights();
      return last.withLead(leads, onLeaderAnswer);
    }
    return joiningView.members().isEmpty()
        ? DefaultView.of(last.number(), last.members(), rank, true)
        : viewAsJoiner(joiningView);
  }

  /** Whether calls can still succeed. */
  boolean isIntact() {
    return !queue.hasEnded() && runner.failure() == null;
  }

  /**
   * Waits for earlier asynchronous calls, then runs one public call. Throws if the group has failed
   * or another thread is inside a call.
   */
  <T> T call(Supplier<T> body) {
    awaitAsyncCalls();
    return queue.runAlone(
        () -> {
          runner.requireIntact();
          return body.get();
        });
  }

  void awaitAsyncCalls() {
    try {
      queue.awaitEarlier();
    } catch (InterruptedException e) {
      throw runner.failOnInterrupt("");
    }
  }

  /** Starts a protocol task, and waits up to the call timeout for it. */
  <T> T await(Function<MemberStateMachine, ProtocolTask<T>> start) {
    return runner.await(start, settings.callTimeout(), TIMEOUT_REMEDY);
  }

  /**
   * Runs a round that is a join point, so that this worker first joins if it has to. Call it inside
   * {@link #call}.
   */
  Round runAtJoinPoint(CollectiveOp operation) {
    if (!rejoinsAfterEviction) {
      return runAsMember(operation);
    }
    long startNs = System.nanoTime();
    return finish(operation, await(running -> running.runAtJoinPoint(operation)), startNs);
  }

  /** Runs a round that is not a join point. Call it inside {@link #call}. */
  Round runAsMember(CollectiveOp operation) {
    long startNs = System.nanoTime();
    RoundResult result =
        await(running -> running.runIfMember(operation))
            .orElseThrow(() -> notJoined(operation.baseSignature().title()));
    return finish(operation, result, startNs);
  }

  NotJoinedException notJoined(String call) {
    return new NotJoinedException(
        subgroupTree.errorPrefix() + call + ": " + MemberStateMachine.NOT_JOINED);
  }

  private Round finish(CollectiveOp operation, RoundResult result, long startNs) {
    if (result.view() != view.number()
        || view.isJoining()
        || !result.ranks().equals(view.members())) {
      view = DefaultView.of(result.view(), result.ranks(), rank, false);
      subgroupTree.onJoined(result.joinedRanks());
    }
    hasResult = true;
    Round round = runner.runOrFail(() -> operation.finish(result, protocol.bytesSent()));
    subgroupTree.telemetry.reportCall(
        operation.baseSignature().title(), result.number(), startNs, operation::stats);
    return round;
  }

  /** See {@link GroupCommunicator#callIfMember}. */
  <T> Optional<T> callIfMember(Supplier<T> calls) {
    awaitAsyncCalls();
    boolean before = rejoinsAfterEviction;
    rejoinsAfterEviction = false;
    try {
      return view().isJoining() ? Optional.empty() : Optional.of(calls.get());
    } catch (NotJoinedException evicted) {
      return Optional.empty();
    } finally {
      rejoinsAfterEviction = before;
    }
  }

  /** Runs a send or a receive, and waits for it. The transfer enforces its own deadline. */
  void transfer(PeerTransfer transfer) {
    queue.requireOpen();
    runner.requireIntact();
    long startNs = System.nanoTime();
    start(transfer);
    try {
      transfer.completion.get();
      subgroupTree.telemetry.reportWait(List.of(transfer.rank), startNs);
      reportTransfer(transfer, startNs);
    } catch (ExecutionException e) {
      throw runner.report((RuntimeException) requireNonNull(e.getCause()).fillInStackTrace());
    } catch (InterruptedException e) {
      throw runner.failOnInterrupt(transfer.errorPrefix());
    }
  }

  @SuppressWarnings("FutureReturnValueIgnored") // The action cannot fail.
  CompletableFuture<Void> transferAsync(PeerTransfer transfer) {
    queue.requireOpen();
    runner.requireIntact();
    CompletableFuture<Void> reported = new CompletableFuture<>();
    CompletableFuture<Void> outcome = queue.track(reported);
    long startNs = System.nanoTime();
    transfer.completion.whenComplete(
        (none, failure) -> {
          if (failure == null) {
            reportTransfer(transfer, startNs);
            reported.complete(null);
          } else {
            reported.completeExceptionally(runner.report((RuntimeException) failure));
          }
        });
    start(transfer);
    return outcome;
  }

  /**
   * In an elastic group a transfer is tagged with its round, so it keeps its place in the queue.
   */
  private void start(PeerTransfer transfer) {
    if (settings.isElastic()) {
      queue.runAfterEarlier(() -> runner.start(transfer));
    } else {
      runner.start(transfer);
    }
  }

  private void reportTransfer(PeerTransfer transfer, long startNs) {
    subgroupTree.telemetry.reportCall(
        transfer.isSend ? "send" : "receive", CallEvent.NO_ROUND, startNs, transfer::stats);
  }
}
