package io.gradwire.internal.group;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.telemetry.GroupTelemetry;
import io.gradwire.internal.telemetry.TelemetryDispatcher;
import io.gradwire.internal.telemetry.TelemetryObserver;
import io.gradwire.internal.telemetry.TrainingMeter;
import io.gradwire.transport.internal.Transport;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Gives other gradwire modules what they need from a worker's communicator: its settings, its
 * telemetry and a transport to its parameter servers. Any thread may use it.
 */
public final class WorkerContext {
  private final WorkerSettings settings;
  private final int rank;
  private final GroupTelemetry telemetry;
  private final Supplier<Transport> transportFactory;
  private final Runnable onStep;
  private final Set<Runnable> stopActions = new LinkedHashSet<>();
  private final Map<Class<?>, Object> attachments = new HashMap<>();
  private final @Nullable Transport groupTransport;
  private @Nullable Transport ownTransport;
  private int modelCount;
  private boolean closed;

  /** Shared by the world and all its sub-groups. */
  private final AtomicBoolean retry;

  /**
   * Uses the group's transport, and thus its emulated link and its byte counts. If {@code
   * groupTransport} is null, it creates its own transport on first use.
   */
  WorkerContext(
      WorkerSettings settings,
      int rank,
      GroupTelemetry telemetry,
      @Nullable Transport groupTransport,
      Supplier<Transport> transportFactory,
      Runnable onStep,
      @Nullable WorkerContext parent) {
    retry = parent == null ? new AtomicBoolean() : parent.retry;
    this.onStep = onStep;
    this.telemetry = telemetry;
    this.settings = settings;
    this.rank = rank;
    this.groupTransport = groupTransport;
    this.transportFactory = transportFactory;
  }

  /** Creates the world's communicator with the observers that the settings ask for. */
  static <T extends Communicator> T createObserved(
      WorkerSettings settings, Function<TelemetryDispatcher, T> factory) {
    TelemetryDispatcher observers = TelemetryDispatcher.of(settings);
    try {
      T world = factory.apply(observers);
      observers.onJoined(
          new TelemetryObserver.Worker(
              world.rank(), world::bytesSent, of(world)::bytesReceived, observers.training()));
      return world;
    } catch (RuntimeException | Error e) {
      observers.close();
      throw e;
    }
  }

  /**
   * Records that the launcher has given up on an earlier attempt of this job, and begun this one.
   */
  public void markRetry() {
    retry.set(true);
  }

  /** Whether frozen workers of an earlier attempt of this job may still be alive. */
  public boolean isRetry() {
    return retry.get();
  }

  /** The worker begins a training step with data of its own. */
  public void onServerStep() {
    onStep.run();
  }

  public GroupTelemetry telemetry() {
    return telemetry;
  }

  /** Returns the reporter of a new model's step, epoch and samples. */
  public TrainingMeter.ModelReporter newProgressReporter() {
    return telemetry.observers().training().newReporter();
  }

  public static WorkerContext of(Communicator world) {
    return world instanceof ServerOnlyCommunicator serverOnlyCommunicator
        ? serverOnlyCommunicator.workerContext()
        : GroupCommunicator.of(world).workerContext();
  }

  public WorkerSettings settings() {
    return settings;
  }

  public int rank() {
    return rank;
  }

  /**
   * Returns this communicator's single instance of a type, creating it on first use. Other modules
   * keep their state here.
   */
  public synchronized <T> T attachment(Class<T> type, Supplier<T> factory) {
    return type.cast(attachments.computeIfAbsent(type, unused -> factory.get()));
  }

  /**
   * Returns the name for the next replica's tensor. Workers attach their models in the same order,
   * so the names agree.
   */
  public synchronized String nextModelName() {
    return ++modelCount == 1 ? "model" : "model #" + modelCount;
  }

  /**
   * Lends the transport. {@code stop} runs if the worker closes or leaves before {@link
   * #returnTransport} is called.
   */
  public synchronized Transport borrowTransport(Runnable stop) {
    if (closed) {
      throw new IllegalStateException("the communicator is closed");
    }
    stopActions.add(stop);
    if (groupTransport == null && ownTransport == null) {
      ownTransport = transportFactory.get();
    }
    return groupTransport != null ? groupTransport : requireNonNull(ownTransport);
  }

  /** {@code stop} runs if the worker closes or leaves before {@link #returnTransport}. */
  public synchronized void onClose(Runnable stop) {
    stopActions.add(stop);
  }

  public synchronized void returnTransport(Runnable stop) {
    stopActions.remove(stop);
  }

  /** Returns the bytes sent to servers on a transport other than the group's. */
  synchronized long ownBytesSent() {
    return ownTransport == null ? 0 : ownTransport.bytesSent();
  }

  /** Returns all bytes that the worker has read from its sockets, including the group's. */
  public synchronized long bytesReceived() {
    Transport transport = groupTransport != null ? groupTransport : ownTransport;
    return transport == null ? 0 : transport.bytesReceived();
  }

  void close() {
    List<Runnable> running;
    Transport toClose;
    synchronized (this) {
      closed = true;
      running = List.copyOf(stopActions);
      toClose = ownTransport;
    }
    running.forEach(Runnable::run);
    if (toClose != null) {
      toClose.close(NettyEnvironment.FAILURE_LINGER);
    }
  }
}
