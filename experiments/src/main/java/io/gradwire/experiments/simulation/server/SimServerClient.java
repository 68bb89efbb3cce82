package io.gradwire.experiments.simulation.server;

import io.gradwire.compress.Tensor;
import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.internal.wire.ChunkedMessage;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.server.internal.client.ServerTensorOpenArguments;
import io.gradwire.server.internal.client.ServerTensorSession;
import io.gradwire.server.internal.wire.ServerReply;
import io.netty.buffer.ByteBuf;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * The base class of simulated clients: a process with one {@link ServerTensorSession}, on which it
 * makes one call at a time.
 */
abstract class SimServerClient implements SimProcess.Program {
  static final String TENSOR = "tally";

  final SimServerJob job;
  final ServerScenario scenario;
  final SimPushedValueChecker valueChecker;
  final PushTrackingTensor tensor;
  final SplittableRandom random;
  final SimProcess process;
  final int rank;
  final ServerTensorSession session;

  /** The name of the call in progress, or null. */
  private @Nullable String currentCall;

  private boolean opened;
  private boolean parked;
  private boolean stopped;

  SimServerClient(SimServerJob job, SimProcess process, int rank) {
    this.job = job;
    this.process = process;
    this.rank = rank;
    scenario = job.scenario;
    valueChecker = job.valueChecker;
    tensor = valueChecker.tensor;
    random = process.network.random;
    session = new ServerTensorSession(TENSOR, scenario.clientConfig(rank), process, process::nowNs);
  }

  /** Makes the client's first call. */
  abstract void start();

  /** Called when the client begins a call, or receives a message other than a wait notice. */
  void onProgress() {}

  @SuppressWarnings("FutureReturnValueIgnored") // The callback handles every outcome.
  final <T> void call(String callName, Supplier<CompletableFuture<T>> work, Consumer<T> next) {
    currentCall = callName;
    onProgress();
    CompletableFuture.completedFuture(callName)
        .thenAccept(session::begin)
        .thenCompose(unused -> work.get())
        .whenComplete(
            (value, thrown) ->
                schedule(
                    0,
                    () -> {
                      currentCall = null;
                      if (thrown == null) {
                        next.accept(value);
                      } else {
                        onFailure(thrown.getCause() == null ? thrown : thrown.getCause());
                      }
                    }));
  }

  final void schedule(long delayNs, Runnable action) {
    process.schedule(
        delayNs,
        () -> {
          if (process.isAlive() && !stopped) {
            action.run();
          }
        });
  }

  /**
   * Opens the tensor, and tells {@code next} whether the servers took this client's initial values.
   */
  final void open(ServerTensorOpenArguments options, Consumer<Boolean> next) {
    call(
        "open",
        () -> session.open(options),
        created -> {
          opened = true;

          next.accept(created);
        });
  }

  final void pull(BiConsumer<float[], ServerReply.Answer> next) {
    float[] values = tensor.zeros();
    long startedAt = valueChecker.nextLogicalTime();
    call(
        "pull",
        () -> session.pull(Tensor.wrap(values)),
        answer -> {
          valueChecker.checkPull(this, values, startedAt, answer);
          next.accept(values, answer);
        });
  }

  /**
   * Stops making calls but keeps the tensor open, for one more pull when all workers have finished.
   */
  final void park() {
    parked = true;
  }

  final void pullLast() {
    parked = false;
    pull(
        (values, answer) -> {
          valueChecker.checkFinalValues(this, values, answer);
          close();
        });
  }

  void onFailure(Throwable cause) {
    log("fails: " + cause.getMessage());
    job.onClientFailed(this, cause);
    close();
  }

  final void close() {
    stop();
    session.close(new IllegalStateException("closed"));
    process.exit();
  }

  void stop() {
    stopped = true;
  }

  final void log(String event) {
    process.network.scheduler.log(this + " " + event);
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
    return currentCall != null && !stopped;
  }

  @Override
  public final void onMessage(ByteBuf message) {
    boolean isNotice =
        message.getByte(message.readerIndex()) != ChunkedMessage.CONTINUATION
            && ServerReply.read(new WireReader(message.duplicate()))
                instanceof ServerReply.Answer answer
            && answer.status() == ServerReply.Status.WAITING;
    if (!isNotice) {
      onProgress();
    }
  }

  @Override
  public final void processEvents() {
    session.react();
  }

  @Override
  public final void tick() {
    session.react();
    session.tick();
  }

  @Override
  public void onKilled() {
    stop();
  }

  @Override
  public final String toString() {
    return "rank " + rank + (currentCall == null ? "" : " (in " + currentCall + ")");
  }
}
