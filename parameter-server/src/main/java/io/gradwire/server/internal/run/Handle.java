package io.gradwire.server.internal.run;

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
import io.gradwire.internal.call.Share;
import io.gradwire.internal.call.Streaks;
import io.gradwire.internal.group.Errands;
import io.gradwire.internal.watch.Activity;
import io.gradwire.internal.watch.Effort;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.server.Receipt;
import io.gradwire.server.ServerTensor;
import io.gradwire.server.internal.client.Opening;
import io.gradwire.server.internal.client.Order;
import io.gradwire.server.internal.client.Pushed;
import io.gradwire.server.internal.client.Session;
import io.gradwire.server.internal.terms.Declaration;
import io.gradwire.server.internal.terms.Rule;
import io.gradwire.server.internal.wire.Claim;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * The one implementation of {@link ServerTensor}. It hands each call to the client's thread, and
 * waits for that.
 */
public final class Handle implements ServerTensor {
  private static final Duration TIME_TO_STOP = Duration.ofSeconds(5);

  /** Only the client's thread touches it. */
  final Session session;

  private final Client client;
  private final String name;
  private final Runnable residual;
  private final Errands errands = new Errands();
  private final ReentrantLock turn = new ReentrantLock(true);
  private volatile @Nullable Declaration declaration;
  private volatile float rate;
  private volatile boolean closed;
  private final AtomicInteger notFinite = new AtomicInteger();

  Handle(Client client, Session session, String name) {
    this.client = client;
    this.session = session;
    this.name = name;
    residual =
        client.watch == null
            ? () -> {}
            : client.watch.residual(
                name, () -> with("push", own -> own.encoder().residualSquares()));
  }

  void open(Opening opening) {
    call(opening.declaration() == null ? "open" : "init", own -> own.open(opening));
    declaration = session.declaration();
    rate = (float) session.declaration().rule().rate();
  }

  private IllegalStateException closing() {
    return new IllegalStateException("the tensor \"" + name + "\" is closed");
  }

  /**
   * Makes a call after the asynchronous ones so far. Each has a deadline, and so has the wait for
   * them. If it fails, so do all later ones.
   */
  public <T> T call(String verb, Function<Session, CompletableFuture<T>> work) {
    CompletableFuture<T> done = new CompletableFuture<>();
    boolean posted = false;
    try {
      errands.awaitEarlier();
      turn.lockInterruptibly();
      try {
        client.post(() -> run(verb, work, done), done::completeExceptionally);
        posted = true;
        return done.get();
      } finally {
        turn.unlock();
      }
    } catch (ExecutionException e) {
      if (client.watch != null && e.getCause() instanceof GradwireException lost) {
        client.watch.failed(String.valueOf(lost.getMessage()));
      }
      throw unchecked(requireNonNull(e.getCause()));
    } catch (InterruptedException e) {
      RuntimeException failure =
          new GroupLostException(
              verb
                  + " \""
                  + name
                  + "\" was interrupted, so this client has left the tensor"
                  + (posted ? "; a push may have been applied" : ""));
      // Only once the session has ended is the caller's tensor its own again.
      end(failure);
      Thread.currentThread().interrupt();
      throw failure;
    }
  }

  @SuppressWarnings("FutureReturnValueIgnored") // The action completes the other future.
  private <T> void run(
      String verb, Function<Session, CompletableFuture<T>> work, CompletableFuture<T> done) {
    CompletableFuture<T> running;
    try {
      session.begin(verb);
      running = work.apply(session);
    } catch (RuntimeException | Error e) {
      done.completeExceptionally(e);
      return;
    }
    running.whenComplete(
        (value, thrown) -> {
          if (thrown == null) {
            done.complete(value);
            return;
          }
          Throwable cause =
              thrown instanceof CompletionException && thrown.getCause() != null
                  ? thrown.getCause()
                  : thrown;
          RuntimeException failure =
              cause instanceof MalformedException || cause instanceof CorruptFrameException
                  ? session.blame((RuntimeException) cause)
                  : unchecked(cause);
          // Later, since the session is in the middle of failing.
          client.post(
              () -> {
                session.close(failure);
                done.completeExceptionally(failure);
              },
              unused -> done.completeExceptionally(failure));
        });
  }

  private static RuntimeException unchecked(Throwable cause) {
    return cause instanceof RuntimeException exception
        ? exception
        : new IllegalStateException(
            "the client of the parameter servers has failed: " + cause, cause);
  }

  /** Runs something on the session that waits for no server. */
  public <T> T with(String verb, Function<Session, T> work) {
    return call(verb, own -> completedFuture(work.apply(own)));
  }

  /** Makes a call on another thread. */
  public <T> CompletableFuture<T> later(Supplier<T> call) {
    if (closed) {
      throw closing();
    }
    return errands.submit(call);
  }

  /** Counts this worker's gradients that are left out. */
  public Pushed push(Order order) {
    if (order.weight() > 0) {
      client.onStep.run();
    }
    long startNs = System.nanoTime();
    Pushed pushed = call(order.out() == null ? "push" : "push-pull", own -> own.push(order));
    if (client.watch != null) {
      client.watch.called(
          "push \"" + name + "\"", Activity.BESIDE_ROUNDS, startNs, () -> effort(order, pushed));
      residual.run();
    }
    Round.Reason reason = pushed.leftOut().get(client.rank());
    if (order.weight() == 0 || pushed.dropped() != null) {
      return pushed;
    }
    int streak = notFinite.updateAndGet(n -> reason == Round.Reason.NOT_FINITE ? n + 1 : 0);
    if (streak >= Streaks.LIMIT) {
      throw new NonFiniteException(
          String.format(
              Locale.ROOT,
              "push \"%s\": the gradient has held NaN or infinity, or been too large, %d times in a"
                  + " row; lower the learning rate, or check this worker's data",
              name,
              streak));
    }
    return pushed;
  }

  private static Effort effort(Order order, Pushed pushed) {
    Tensor gradient = order.gradient();
    Pushed.Costs costs = pushed.costs();
    long tensorBytes =
        gradient == null || costs.frameBytes() == 0
            ? 0
            : gradient.length() * gradient.dataType().bytes();
    return new Effort(
        tensorBytes, costs.frameBytes(), costs.encodeNs(), costs.decodeNs(), List.of());
  }

  private Order order(Tensor update, double weight, @Nullable Tensor out) {
    PartView.requireFit(layout(), update);
    Share.requireWeight(weight);
    if (out != null) {
      requireTarget(out);
    }
    return new Order(update, weight, rate, Claim.NONE, out, true);
  }

  private void requireTarget(Tensor out) {
    PartView.requireFit(layout(), out);
    SegmentedTensor.requireWritable(out);
  }

  @Override
  public Layout layout() {
    return requireNonNull(declaration).layout();
  }

  @Override
  public void setRate(double next) {
    Rule rule = requireNonNull(declaration).rule();
    if (!rule.isOptimizer()) {
      throw new IllegalStateException(
          "the rule "
              + rule
              + " has no rate; scale what you push, or init the tensor with sgd, momentum or adam");
    } else if (!Rule.isRate(next)) {
      throw new IllegalArgumentException("the rate is " + next + "; it must be from 0 to 1e6");
    }
    rate = (float) next;
  }

  @Override
  public Receipt push(Tensor update, double weight) {
    return push(order(update, weight, null));
  }

  @Override
  public CompletableFuture<Receipt> pushAsync(Tensor update, double weight) {
    Order order = order(update, weight, null);
    return later(() -> push(order));
  }

  @Override
  public long pull(Tensor out) {
    requireTarget(out);
    return call("pull", own -> own.pull(out)).version();
  }

  @Override
  public CompletableFuture<Long> pullAsync(Tensor out) {
    requireTarget(out);
    return later(() -> pull(out));
  }

  @Override
  public Receipt pushPull(Tensor update, double weight, Tensor out) {
    return push(order(update, weight, requireNonNull(out, "out")));
  }

  @Override
  public CompletableFuture<Receipt> pushPullAsync(Tensor update, double weight, Tensor out) {
    Order order = order(update, weight, requireNonNull(out, "out"));
    return later(() -> push(order));
  }

  /**
   * The client's thread never waits for the network, so this takes at most the pass that it is in.
   */
  private void end(RuntimeException cause) {
    CompletableFuture<Boolean> ended = new CompletableFuture<>();
    client.post(
        () -> {
          session.close(cause);
          ended.complete(true);
        },
        unused -> ended.complete(true));
    ended.join();
  }

  @Override
  public void close() {
    closed = true;
    end(closing());
    client.forget(this);
    errands.close(TIME_TO_STOP);
  }
}
