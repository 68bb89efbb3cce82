package io.gradwire.internal.telemetry;

import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.WorkerSettings;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.ServiceLoader;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The {@link TelemetryObserver}s of one worker. It remembers the join and the current view, in
 * order to replay them to an observer that is added later. Any thread may use it.
 */
public final class TelemetryDispatcher {
  private static final Logger LOG = LoggerFactory.getLogger(TelemetryDispatcher.class);
  private static final MetricsExporter.Health JOINING = new MetricsExporter.Health(true, "joining");

  /** The observers that have been notified of the join, and so receive events. */
  private final List<TelemetryObserver> active = new CopyOnWriteArrayList<>();

  private final List<TelemetryObserver> all = new ArrayList<>();
  private final TrainingMeter training = new TrainingMeter(System::nanoTime);
  private volatile MetricsExporter.Health health = JOINING;
  private TelemetryObserver.@Nullable Worker worker;
  private boolean closed;
  private int view;
  private List<Integer> members = List.of();

  private TelemetryDispatcher() {}

  /**
   * Starts the metrics server and the trace if the settings ask for them. This happens before the
   * worker joins, so that a bad setting fails at once.
   */
  public static TelemetryDispatcher of(WorkerSettings settings) {
    TelemetryDispatcher observers = new TelemetryDispatcher();
    HostPort metrics = settings.telemetry().metrics();
    Path trace = settings.telemetry().trace();
    try {
      if (metrics != null) {
        observers.add(exporter().serve(metrics, () -> observers.health));
      }
      if (trace != null) {
        // Only rank 0 with the coordinator inside it knows that no other rank has written yet, and
        // that its restart is a restart of the whole job.
        boolean eraseEarlierRun =
            settings.rank() == 0
                && settings.embeddedCoordinator()
                && !settings.isElastic()
                && !settings.serverSettings().hasServers();
        observers.add(new ChromeTraceObserver(new TraceFile(trace, eraseEarlierRun)));
      }
    } catch (RuntimeException e) {
      observers.close();
      throw e;
    }
    return observers;
  }

  private static MetricsExporter exporter() {
    return ServiceLoader.load(MetricsExporter.class, MetricsExporter.class.getClassLoader())
        .findFirst()
        .orElseThrow(
            () ->
                new IllegalArgumentException(
                    "GRADWIRE_METRICS_PORT is set, but the metrics module is missing; add"
                        + " io.gradwire:gradwire-metrics to the class path"));
  }

  /** The meter that the world and all its sub-groups share. */
  public TrainingMeter training() {
    return training;
  }

  public synchronized void add(TelemetryObserver observer) {
    if (closed) {
      throw new IllegalStateException("the communicator is closed");
    }
    all.add(observer);
    if (worker != null) {
      activate(observer, worker);
    }
  }

  private void activate(TelemetryObserver observer, TelemetryObserver.Worker joinedWorker) {
    observer.onJoined(joinedWorker);
    if (!members.isEmpty()) {
      observer.onViewChanged(view, members);
    }
    active.add(observer);
  }

  public synchronized void onJoined(TelemetryObserver.Worker joinedWorker) {
    worker = joinedWorker;
    health = health.healthy() ? MetricsExporter.Health.OK : health;
    all.forEach(observer -> activate(observer, joinedWorker));
  }

  synchronized void onViewChanged(int number, List<Integer> ranks) {
    view = number;
    members = ranks;
    notifyObservers(observer -> observer.onViewChanged(number, ranks));
  }

  boolean isEmpty() {
    return active.isEmpty();
  }

  /**
   * An observer may run application code, whose exceptions must not fail a call. One that throws
   * gets no more events.
   */
  @SuppressWarnings("ModifyCollectionInEnhancedForLoop") // The list is copied on each change.
  void notifyObservers(Consumer<TelemetryObserver> event) {
    for (TelemetryObserver observer : active) {
      try {
        event.accept(observer);
      } catch (RuntimeException e) {
        if (active.remove(observer)) {
          LOG.warn(
              "A metrics registry or the trace threw an exception, and will receive no more events",
              e);
        }
      }
    }
  }

  synchronized void onFailed(String reason) {
    health = new MetricsExporter.Health(false, reason);
    notifyObservers(observer -> observer.failed(reason));
  }

  public void close() {
    List<TelemetryObserver> toClose;
    synchronized (this) {
      toClose = List.copyOf(all);
      closed = true;
      all.clear();
      active.clear();
    }
    toClose.forEach(TelemetryObserver::close);
  }
}
