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

/** The observers of one worker, with what a late one must be told first. Any thread may use it. */
public final class Audience {
  private static final Logger LOG = LoggerFactory.getLogger(Audience.class);
  private static final Exporter.Health JOINING = new Exporter.Health(true, "joining");

  /** Those that have been told that the worker has joined. */
  private final List<Observer> present = new CopyOnWriteArrayList<>();

  private final List<Observer> all = new ArrayList<>();
  private volatile Exporter.Health health = JOINING;
  private Observer.@Nullable Worker worker;
  private boolean closed;
  private int view;
  private List<Integer> members = List.of();

  private Audience() {}

  /** Starts what the settings ask for, before the worker joins, so that a mistake shows at once. */
  public static Audience of(Settings settings) {
    Audience audience = new Audience();
    Endpoint metrics = settings.watching().metrics();
    Path trace = settings.watching().trace();
    try {
      if (metrics != null) {
        audience.add(exporter().serve(metrics, () -> audience.health));
      }
      if (trace != null) {
        // Only then can no other rank have written yet, and is a restart that of the whole job.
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
                    "GRADWIRE_METRICS_PORT is set, but nothing here can serve metrics; add"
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

  /** An observer may run an application's code, whose faults must not reach a call. */
  @SuppressWarnings("ModifyCollectionInEnhancedForLoop") // The list is copied on each change.
  void tell(Consumer<Observer> news) {
    for (Observer observer : present) {
      try {
        news.accept(observer);
      } catch (RuntimeException e) {
        if (present.remove(observer)) {
          LOG.warn("Going on without a registry or a trace that has failed", e);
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
