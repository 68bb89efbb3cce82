package io.gradwire.internal.watch;

import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.settings.Settings;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.ServiceLoader;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The {@link Observer}s of one worker. It remembers the join and the current view, in order to replay them to an observer that is added later. Any thread may use it. */
public final class Audience {
  private static final Logger LOG = LoggerFactory.getLogger(Audience.class);
  private static final Exporter.Health JOINING = new Exporter.Health(true, "joining");

  /** The observers that have been notified of the join, and so receive events. */
  private final List<Observer> present = new CopyOnWriteArrayList<>();

  private final List<Observer> all = new ArrayList<>();
  private volatile Exporter.Health health = JOINING;
  private Observer.@Nullable Worker worker;
  private boolean closed;
  private int view;
  private List<Integer> members = List.of();

  private Audience() {}

  /** Starts the metrics server and the trace if the settings ask for them. This happens before the worker joins, so that a bad setting fails at once. */
  public static Audience of(Settings settings) {
    Audience audience = new Audience();
    Endpoint metrics = settings.watching().metrics();
    Path trace = settings.watching().trace();
    try {
      if (metrics != null) {
        audience.add(exporter().serve(metrics, () -> audience.health));
      }
      if (trace != null) {
        // Only rank 0 with the coordinator inside it knows that no other rank has written yet, and
        // that its restart is a restart of the whole job.
        boolean afresh =
            settings.rank() == 0 && settings.embedded() && !settings.servers().areSet();
        audience.add(new Trace(new TraceFile(trace, afresh)));
      }
    } catch (RuntimeException e) {
      audience.close();
      throw e;
    }
    return audience;
  }

  private static Exporter exporter() {
    return ServiceLoader.load(Exporter.class, Exporter.class.getClassLoader())
        .findFirst()
        .orElseThrow(
            () ->
                new IllegalArgumentException(
                    "GRADWIRE_METRICS_PORT is set, but the metrics module is missing; add"
                        + " io.gradwire:gradwire-metrics to the class path"));
  }

  public synchronized void add(Observer observer) {
    if (closed) {
      throw new IllegalStateException("the communicator is closed");
    }
    all.add(observer);
    if (worker != null) {
      seat(observer, worker);
    }
  }

  private void seat(Observer observer, Observer.Worker joined) {
    observer.joined(joined);
    if (!members.isEmpty()) {
      observer.viewed(view, members);
    }
    present.add(observer);
  }

  public synchronized void joined(Observer.Worker joined) {
    worker = joined;
    health = health.good() ? Exporter.Health.OK : health;
    all.forEach(observer -> seat(observer, joined));
  }

  synchronized void viewed(int number, List<Integer> ranks) {
    view = number;
    members = ranks;
    tell(observer -> observer.viewed(number, ranks));
  }

  boolean isEmpty() {
    return present.isEmpty();
  }

  /** An observer may run application code, whose exceptions must not fail a call. One that throws gets no more events. */
  @SuppressWarnings("ModifyCollectionInEnhancedForLoop") // The list is copied on each change.
  void tell(Consumer<Observer> news) {
    for (Observer observer : present) {
      try {
        news.accept(observer);
      } catch (RuntimeException e) {
        if (present.remove(observer)) {
          LOG.warn("A metrics registry or the trace threw an exception, and will receive no more events", e);
        }
      }
    }
  }

  synchronized void failed(String reason) {
    health = new Exporter.Health(false, reason);
    tell(observer -> observer.failed(reason));
  }

  public void close() {
    List<Observer> leaving;
    synchronized (this) {
      leaving = List.copyOf(all);
      closed = true;
      all.clear();
      present.clear();
    }
    leaving.forEach(Observer::close);
  }
}
