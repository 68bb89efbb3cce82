package io.gradwire.testkit.internal.server;

import io.gradwire.compress.Tensor;
import io.gradwire.server.internal.client.Opening;
import io.gradwire.server.internal.client.Session;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.testkit.internal.world.Host;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** The base class of simulated clients: a process with one {@link Session}, on which it makes one call at a time. */
abstract class Client implements Host.Program {
  static final String TENSOR = "tally";

  final Cluster cluster;
  final Scenario scenario;
  final Judge judge;
  final Tally tally;
  final SplittableRandom random;
  final Host host;
  final int rank;
  final Session session;

  /** The name of the call in progress, or null. */
  private @Nullable String verb;

  private boolean opened;
  private boolean parked;
  private boolean stopped;

  Client(Cluster cluster, Host host, int rank) {
    this.cluster = cluster;
    this.host = host;
    this.rank = rank;
    scenario = cluster.scenario;
    judge = cluster.judge;
    tally = judge.tally;
    random = host.fabric.random;
    session = new Session(TENSOR, scenario.post(rank), new Wiretap(host, this::moved), host::nowNs);
  }

  /** Makes the client's first call. */
  abstract void start();

  /** Called when the client begins a call, or receives a message other than a wait notice. */
  void moved() {}

  @SuppressWarnings("FutureReturnValueIgnored") // The callback handles every outcome.
  final <T> void call(String what, Supplier<CompletableFuture<T>> work, Consumer<T> next) {
    verb = what;
    moved();
    CompletableFuture.completedFuture(what)
        .thenAccept(session::begin)
        .thenCompose(unused -> work.get())
        .whenComplete(
            (value, thrown) ->
                after(
                    0,
                    () -> {
                      verb = null;
                      if (thrown == null) {
                        next.accept(value);
                      } else {
                        failed(thrown.getCause() == null ? thrown : thrown.getCause());
                      }
                    }));
  }

  final void after(long delayNs, Runnable action) {
    host.later(
        delayNs,
        () -> {
          if (host.isAlive() && !stopped) {
            action.run();
          }
        });
  }

  /** Opens the tensor, and tells {@code next} whether the servers took this client's initial values. */
  final void open(Opening opening, Consumer<Boolean> next) {
    call(
        "open",
        () -> session.open(opening),
        created -> {
          opened = true;

          next.accept(created);
        });
  }

  final void pull(BiConsumer<float[], Reply.Answer> next) {
    float[] values = tally.blank();
    long begun = judge.moment();
    call(
        "pull",
        () -> session.pull(Tensor.wrap(values)),
        answer -> {
          judge.pulled(this, values, begun, answer);
          next.accept(values, answer);
        });
  }

  /** Stops making calls but keeps the tensor open, for one more pull when all workers have finished. */
  final void park() {
    parked = true;
  }

  final void pullLast() {
    parked = false;
    pull(
        (values, answer) -> {
          judge.settled(this, values, answer);
          close();
        });
  }

  void failed(Throwable cause) {
    note("fails: " + cause.getMessage());
    cluster.failed(this, cause);
    close();
  }

  final void close() {
    stop();
    session.close(new IllegalStateException("closed"));
    host.exit();
  }

  void stop() {
    stopped = true;
  }

  final void note(String what) {
    host.fabric.timeline.note(this + " " + what);
  }

  final boolean hasOpened() {
    return opened;
  }

  final boolean isParked() {
    return parked && !stopped;
  }

  final boolean isBusy() {
    return !parked && !stopped;
  }

  final boolean isInCall() {
    return verb != null && !stopped;
  }

  @Override
  public final void react() {
    session.react();
  }

  @Override
  public final void tick() {
    session.react();
    session.tick();
  }

  @Override
  public void died() {
    stop();
  }

  @Override
  public final String toString() {
    return "rank " + rank + (verb == null ? "" : " (in " + verb + ")");
  }
}
