package io.gradwire.server.internal.runtime;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.completedFuture;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.Round;
import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.call.NonFiniteCounter;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import io.gradwire.internal.group.CallQueue;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.internal.telemetry.CallEvent;
import io.gradwire.internal.telemetry.CallStats;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.server.Receipt;
import io.gradwire.server.ServerTensor;
import io.gradwire.server.internal.client.PushArguments;
import io.gradwire.server.internal.client.PushOutcome;
import io.gradwire.server.internal.client.ServerTensorOpenArguments;
import io.gradwire.server.internal.client.ServerTensorSession;
import io.gradwire.server.internal.config.ServerTensorDescriptor;
import io.gradwire.server.internal.config.UpdateRuleSpec;
import io.gradwire.server.internal.wire.PushMetadata;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.DoubleSupplier;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * The implementation of {@link ServerTensor}. It passes each call to the client's protocol thread,
 * and waits for the result.
 */
public final class RemoteTensor implements ServerTensor {
  private static final Duration STOP_TIMEOUT = Duration.ofSeconds(5);

  /** Used only on the protocol thread. */
  final ServerTensorSession session;

  private final DefaultServerClient client;
  private final @Nullable WorkerContext worker;
  private final String name;
  private final Runnable reportResidual;
  private final CallQueue asyncCalls = new CallQueue();
  private final ReentrantLock callLock = new ReentrantLock(true);
  private volatile @Nullable ServerTensorDescriptor descriptor;
  private volatile float rate;
  private volatile boolean closed;
  private final AtomicInteger nonFiniteStreak = new AtomicInteger();

  RemoteTensor(DefaultServerClient client, ServerTensorSession session, String name) {
    this.client = client;
    this.session = session;
    this.name = name;
    worker = client.worker;
    DoubleSupplier squares = () -> callLocal("push", unused -> session.encoder().residualSquares());
    reportResidual = worker == null ? () -> {} : worker.telemetry().residualReporter(name, squares);
  }

  void open(ServerTensorOpenArguments options) {
    call(options.descriptor() == null ? "open" : "init", unused -> session.open(options));
    descriptor = session.descriptor();
    rate = (float) session.descriptor().rule().rate();
  }

  private IllegalStateException closedError() {
    return new IllegalStateException("the tensor \"" + name + "\" is closed");
  }

  /**
   * Runs a call on the session after all earlier asynchronous calls, and waits for its result.
   * Every call has a deadline, so the wait for the earlier ones ends too. If the future that {@code
   * work} returns fails, all later calls fail.
   */
  public <T> T call(String verb, Function<ServerTensorSession, CompletableFuture<T>> work) {
    boolean posted = false;
    try {
      asyncCalls.awaitEarlier();
      callLock.lockInterruptibly();
      try {
        posted = true;
        return run(verb, work);
      } finally {
        callLock.unlock();
      }
    } catch (InterruptedException e) {
      RuntimeException failure =
          new GroupLostException(
              describe(verb)
                  + " was interrupted, so this client has left the tensor"
                  + (posted ? "; a push may have been applied" : ""));
      // End the session before returning, since it may still be using the caller's tensor.
      closeSession(failure);
      Thread.currentThread().interrupt();
      throw failure;
    }
  }

  @SuppressWarnings("FutureReturnValueIgnored") // The inner future is awaited too.
  private <T> T run(String verb, Function<ServerTensorSession, CompletableFuture<T>> work)
      throws InterruptedException {
    CompletableFuture<CompletableFuture<T>> started =
        client.submit(
            () -> {
              session.begin(verb);
              return work.apply(session);
            });
    try {
      return started.thenCompose(running -> running).get();
    } catch (ExecutionException e) {
      RuntimeException failure = toUserError(verb, requireNonNull(e.getCause()));
      if (!started.isCompletedExceptionally()) {
        closeSession(failure);
      }
      if (worker != null && failure instanceof GradwireException) {
        worker.telemetry().reportFailure(String.valueOf(failure.getMessage()));
      }
      throw failure;
    }
  }

  private String describe(String verb) {
    return verb + " \"" + name + "\"";
  }

  private RuntimeException toUserError(String verb, Throwable cause) {
    if (cause instanceof MalformedMessageException || cause instanceof CorruptFrameException) {
      return new GroupLostException(
          describe(verb)
              + ": a server's reply is malformed ("
              + cause.getMessage()
              + "); this is a fault of gradwire or of the network, so please report it");
    }
    return cause instanceof RuntimeException known
        ? known
        : DefaultServerClient.stoppedError(cause);
  }

  /** Like {@link #call}, for work on the session that does not wait for a server. */
  public <T> T callLocal(String verb, Function<ServerTensorSession, T> work) {
    return call(verb, unused -> completedFuture(work.apply(session)));
  }

  /** Runs a blocking call on a background thread, after those submitted earlier. */
  private <T> CompletableFuture<T> callAsync(Supplier<T> call) {
    if (closed) {
      throw closedError();
    }
    return asyncCalls.submit(call);
  }

  /**
   * Pushes and records telemetry. Throws if too many gradients in a row were left out as not
   * finite.
   */
  public PushOutcome push(PushArguments arguments) {
    if (worker != null && arguments.weight() > 0) {
      worker.onServerStep();
    }
    long startNs = System.nanoTime();
    PushOutcome outcome =
        call(arguments.out() == null ? "push" : "push-pull", unused -> session.push(arguments));
    if (worker != null) {
      Supplier<CallStats> stats = () -> callStats(arguments.gradient(), outcome);
      worker.telemetry().reportCall(describe("push"), CallEvent.NO_ROUND, startNs, stats);
      reportResidual.run();
    }
    Round.Reason reason = outcome.leftOut().get(client.rank());
    if (arguments.weight() == 0 || outcome.dropReason() != null) {
      return outcome;
    }
    int streak = nonFiniteStreak.updateAndGet(n -> reason == Round.Reason.NOT_FINITE ? n + 1 : 0);
    if (streak >= NonFiniteCounter.LIMIT) {
      throw new NonFiniteException(
          String.format(
              Locale.ROOT,
              "push \"%s\": the gradient has held NaN or infinity, or been too large, %d times in a"
                  + " row; lower the learning rate, or check this worker's data",
              name,
              streak));
    }
    return outcome;
  }

  private static CallStats callStats(@Nullable Tensor gradient, PushOutcome outcome) {
    boolean sent = outcome.frameBytes() > 0;
    return new CallStats(
        gradient != null && sent ? gradient.length() * gradient.dataType().bytes() : 0,
        outcome.frameBytes(),
        outcome.encodeTime().toNanos(),
        outcome.decodeTime().toNanos(),
        List.of());
  }

  private PushArguments checkedArguments(Tensor update, double weight, @Nullable Tensor out) {
    PartView.requireLength(layout(), update);
    RoundContributionMetadata.requireWeight(weight);
    if (out != null) {
      requireTarget(out);
    }
    return new PushArguments(update, weight, rate, PushMetadata.NONE, out, true);
  }

  private void requireTarget(Tensor out) {
    PartView.requireLength(layout(), out);
    SegmentedTensor.requireWritable(out);
  }

  @Override
  public Layout layout() {
    return requireNonNull(descriptor).layout();
  }

  @Override
  public void setRate(double newRate) {
    UpdateRuleSpec rule = requireNonNull(descriptor).rule();
    if (!rule.isOptimizer()) {
      throw new IllegalStateException(
          "the rule "
              + rule
              + " has no rate; scale what you push, or init the tensor with sgd, momentum or adam");
    } else if (!UpdateRuleSpec.isRate(newRate)) {
      throw new IllegalArgumentException("the rate is " + newRate + "; it must be from 0 to 1e6");
    }
    rate = (float) newRate;
  }

  @Override
  public Receipt push(Tensor update, double weight) {
    return push(checkedArguments(update, weight, null));
  }

  @Override
  public CompletableFuture<Receipt> pushAsync(Tensor update, double weight) {
    PushArguments arguments = checkedArguments(update, weight, null);
    return callAsync(() -> push(arguments));
  }

  @Override
  public long pull(Tensor out) {
    requireTarget(out);
    return call("pull", unused -> session.pull(out)).version();
  }

  @Override
  public CompletableFuture<Long> pullAsync(Tensor out) {
    requireTarget(out);
    return callAsync(() -> pull(out));
  }

  @Override
  public Receipt pushPull(Tensor update, double weight, Tensor out) {
    return push(checkedArguments(update, weight, requireNonNull(out, "out")));
  }

  @Override
  public CompletableFuture<Receipt> pushPullAsync(Tensor update, double weight, Tensor out) {
    PushArguments arguments = checkedArguments(update, weight, requireNonNull(out, "out"));
    return callAsync(() -> push(arguments));
  }

  /**
   * Closes the session and waits for that. The protocol thread never blocks on the network, so the
   * wait lasts only as long as its current work.
   */
  private void closeSession(RuntimeException cause) {
    Supplier<Boolean> close =
        () -> {
          session.close(cause);
          return true;
        };
    // A client that has stopped has closed all its sessions.
    client.submit(close).exceptionally(stopped -> false).join();
  }

  @Override
  public void close() {
    closed = true;
    closeSession(closedError());
    client.removeTensor(this);
    asyncCalls.close(STOP_TIMEOUT);
  }
}
