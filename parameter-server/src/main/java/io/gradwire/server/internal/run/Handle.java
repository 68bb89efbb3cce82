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

/** The implementation of {@link ServerTensor}. It passes each call to the client's protocol thread, and waits for the result. */
public final class Handle implements ServerTensor {
  private static final Duration TIME_TO_STOP = Duration.ofSeconds(5);

  /** Used only on the protocol thread. */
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

  /** Runs a call on the session after all earlier asynchronous calls, and waits for its result. Every call has a deadline, so the wait for the earlier ones ends too. If the call fails, all later ones fail. */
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
      // End the session before returning, since it may still be using the caller's tensor.
      end(failure);
      Thread.currentThread().interrupt();
      throw failure;
    }
  }

  @SuppressWarnings("FutureReturnValueIgnored") // The callback completes done.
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
          // Close in a later task, because the session is still handling the failure.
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

  /** Like {@link #call}, for work on the session that does not wait for a server. */
  public <T> T with(String verb, Function<Session, T> work) {
    return call(verb, own -> completedFuture(work.apply(own)));
  }

  /** Runs a blocking call on a background thread, after those submitted earlier. */
  public <T> CompletableFuture<T> later(Supplier<T> call) {
    if (closed) {
      throw closing();
    }
    return errands.submit(call);
  }

  /** Pushes and records telemetry. Throws if too many gradients in a row were left out as not finite. */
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

  /** Closes the session and waits for that. The protocol thread never blocks on the network, so the wait lasts only as long as its current work. */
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
