package io.gradwire.metrics.internal;

import io.gradwire.internal.watch.Activity;
import io.gradwire.internal.watch.Effort;
import io.gradwire.internal.watch.Observer;
import io.micrometer.core.instrument.Counter;
import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tags;
import io.micrometer.core.instrument.Timer;
import io.micrometer.core.instrument.binder.BaseUnits;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.LongSupplier;
import java.util.function.Supplier;

/** Records one worker's events as meters in one registry. docs/monitoring.md lists them. */
public final class Meters implements Observer {
  /** Bounds the number of meters, since a program may generate unlimited call names. Further names are counted as "other". */
  private static final int MAX_SUBJECTS = 128;

  private static final Subject OTHER = new Subject("other", "other");

  /** The name of a call or a reducer, and its group. */
  private record Subject(String group, String name) {
    Tags tags(String key) {
      return Tags.of("group", group.isEmpty() ? "world" : group, key, name);
    }
  }

  private record CallMeters(
      Counter before, Counter after, Timer encode, Timer wire, Timer decode) {}

  private final MeterRegistry registry;
  private final Runnable onClose;
  private final Map<Subject, CallMeters> calls = new HashMap<>();
  private final Map<Subject, AtomicReference<Double>> residuals = new HashMap<>();
  private final Map<Integer, Counter> waits = new HashMap<>();

  /** The meters that read this worker's state, and so are removed when it closes. */
  private final List<Meter> readers = new ArrayList<>();

  private Tags tags;
  private volatile int view;
  private volatile int members;

  public Meters(MeterRegistry registry, Tags tags, Runnable onClose) {
    this.registry = registry;
    this.tags = tags;
    this.onClose = onClose;
  }

  /** Registers counters for all bytes on a process's sockets. */
  public static List<Meter> sockets(
      MeterRegistry registry, Tags tags, LongSupplier sent, LongSupplier received) {
    List<Meter> meters = new ArrayList<>();
    Map.of("sent", sent, "received", received)
        .forEach(
            (way, count) ->
                // The registry holds a counter's object weakly, but its function strongly.
                meters.add(
                    FunctionCounter.builder(
                            "gradwire.socket." + way,
                            registry,
                            unused -> (double) count.getAsLong())
                        .description("All bytes " + way + ", with headers, TLS and heartbeats")
                        .baseUnit(BaseUnits.BYTES)
                        .tags(tags)
                        .register(registry)));
    return meters;
  }

  /** Registers the gauges of the world's view. */
  public static List<Meter> view(
      MeterRegistry registry, Tags tags, Supplier<Number> number, Supplier<Number> members) {
    return List.of(
        Gauge.builder("gradwire.view", number)
            .description("The number of the world's newest view")
            .tags(tags)
            .register(registry),
        Gauge.builder("gradwire.members", members)
            .description("The workers in the world")
            .tags(tags)
            .register(registry));
  }

  @Override
  public synchronized void joined(Worker worker) {
    tags = tags.and("rank", Integer.toString(worker.rank()));
    readers.addAll(sockets(registry, tags, worker.bytesSent(), worker.bytesReceived()));
  }

  @Override
  public synchronized void viewed(int number, List<Integer> ranks) {
    boolean first = members == 0;
    view = number;
    members = ranks.size();
    if (first) {
      readers.addAll(view(registry, tags, () -> view, () -> members));
    }
    Counter.builder("gradwire.view.changes")
        .description("How often this worker has seen the world's members change")
        .tags(tags)
        .register(registry)
        .increment(first ? 0 : 1);
  }

  @Override
  public synchronized void called(Activity call) {
    Subject subject = new Subject(call.group(), call.call());
    CallMeters meters =
        calls.computeIfAbsent(hasRoom(calls, subject) ? subject : OTHER, this::register);
    Effort effort = call.effort();
    meters.before.increment((double) effort.tensorBytes());
    meters.after.increment((double) effort.frameBytes());
    meters.encode.record(effort.encodeNs(), TimeUnit.NANOSECONDS);
    meters.wire.record(call.wireNs(), TimeUnit.NANOSECONDS);
    meters.decode.record(effort.decodeNs(), TimeUnit.NANOSECONDS);
  }

  private static boolean hasRoom(Map<Subject, ?> known, Subject subject) {
    return known.size() < MAX_SUBJECTS || known.containsKey(subject);
  }

  private CallMeters register(Subject subject) {
    Tags own = tags.and(subject.tags("call"));
    return new CallMeters(
        bytes("gradwire.uncompressed", "This worker's contributions before compression", own),
        bytes("gradwire.compressed", "This worker's contributions after compression", own),
        timer("gradwire.encode", "The time of a call spent checking and compressing", own),
        timer("gradwire.wire", "The time of a call spent sending and waiting", own),
        timer("gradwire.decode", "The time of a call spent decoding and summing", own));
  }

  private Counter bytes(String name, String meaning, Tags own) {
    return Counter.builder(name)
        .description(meaning)
        .baseUnit(BaseUnits.BYTES)
        .tags(own)
        .register(registry);
  }

  private Timer timer(String name, String meaning, Tags own) {
    return Timer.builder(name).description(meaning).tags(own).register(registry);
  }

  @Override
  public synchronized void waited(String group, List<Integer> peers, long startNs, long endNs) {
    for (int peer : peers) {
      waits.computeIfAbsent(peer, this::waitFor).increment((endNs - startNs) / 1e9);
    }
  }

  private Counter waitFor(int peer) {
    return Counter.builder("gradwire.peer.wait")
        .description("The time for which calls could not go on without a peer")
        .baseUnit("seconds")
        .tags(tags.and("peer", Integer.toString(peer)))
        .register(registry);
  }

  @Override
  public synchronized void measured(String group, String reducer, double residualNorm) {
    Subject subject = new Subject(group, reducer);
    if (hasRoom(residuals, subject)) {
      residuals.computeIfAbsent(subject, this::residualOf).set(residualNorm);
    }
  }

  private AtomicReference<Double> residualOf(Subject subject) {
    AtomicReference<Double> norm = new AtomicReference<>(0.0);
    readers.add(
        Gauge.builder("gradwire.residual.norm", norm::get)
            .description("The Euclidean norm of what a reducer has not sent yet")
            .tags(tags.and(subject.tags("reducer")))
            .register(registry));
    return norm;
  }

  @Override
  public void close() {
    onClose.run();
    synchronized (this) {
      readers.forEach(registry::remove);
    }
  }
}
