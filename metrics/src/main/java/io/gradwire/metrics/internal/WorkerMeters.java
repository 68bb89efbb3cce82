package io.gradwire.metrics.internal;

import io.gradwire.internal.telemetry.CallEvent;
import io.gradwire.internal.telemetry.CallStats;
import io.gradwire.internal.telemetry.TelemetryObserver;
import io.gradwire.internal.telemetry.TrainingMeter;
import io.gradwire.internal.telemetry.TrainingProgress;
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
public final class WorkerMeters implements TelemetryObserver {
  /**
   * Bounds the number of meters, since a program may generate unlimited call names. Further names
   * are counted as "other".
   */
  private static final int MAX_METER_KEYS = 128;

  private static final MeterKey OTHER = new MeterKey("other", "other");

  /** The name of a call or a reducer, and its group. */
  private record MeterKey(String group, String name) {
    Tags tags(String key) {
      return Tags.of("group", group.isEmpty() ? "world" : group, key, name);
    }
  }

  private record CallMeters(
      Counter uncompressed, Counter compressed, Timer encode, Timer wire, Timer decode) {}

  private final MeterRegistry registry;
  private final Runnable onClose;
  private final Map<MeterKey, CallMeters> calls = new HashMap<>();
  private final Map<MeterKey, AtomicReference<Double>> residuals = new HashMap<>();
  private final Map<Integer, Counter> waits = new HashMap<>();

  /** The meters that read this worker's state, and so are removed when it closes. */
  private final List<Meter> removeOnClose = new ArrayList<>();

  private Tags tags;
  private volatile int view;
  private volatile int members;

  public WorkerMeters(MeterRegistry registry, Tags tags, Runnable onClose) {
    this.registry = registry;
    this.tags = tags;
    this.onClose = onClose;
  }

  /** Registers counters for all bytes on a process's sockets. */
  public static List<Meter> registerSocketCounters(
      MeterRegistry registry, Tags tags, LongSupplier sent, LongSupplier received) {
    List<Meter> meters = new ArrayList<>();
    Map.of("sent", sent, "received", received)
        .forEach(
            (direction, count) ->
                // The registry holds a counter's object weakly, but its function strongly.
                meters.add(
                    FunctionCounter.builder(
                            "gradwire.socket." + direction,
                            registry,
                            unused -> (double) count.getAsLong())
                        .description(
                            "All bytes " + direction + ", with headers, TLS and heartbeats")
                        .baseUnit(BaseUnits.BYTES)
                        .tags(tags)
                        .register(registry)));
    return meters;
  }

  /** Registers the gauges of the world's view. */
  public static List<Meter> registerViewGauges(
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

  /** Registers the gauges of a worker's or a job's progress. An unknown count reads as NaN. */
  public static List<Meter> registerTrainingGauges(
      MeterRegistry registry, String prefix, Tags tags, Supplier<TrainingProgress> progress) {
    return List.of(
        Gauge.builder(prefix + ".step", () -> countOrNaN(progress.get().step()))
            .description("The model's step")
            .tags(tags)
            .register(registry),
        Gauge.builder(prefix + ".epoch", () -> countOrNaN(progress.get().epoch()))
            .description("The finished epochs")
            .tags(tags)
            .register(registry),
        Gauge.builder(prefix + ".samples.per.second", () -> progress.get().samplesPerSecond())
            .description("The rate of training, over the last 10 seconds")
            .tags(tags)
            .register(registry));
  }

  private static double countOrNaN(long count) {
    return count == TrainingProgress.UNKNOWN ? Double.NaN : (double) count;
  }

  @Override
  public synchronized void onJoined(Worker worker) {
    tags = tags.and("rank", Integer.toString(worker.rank()));
    removeOnClose.addAll(
        registerSocketCounters(registry, tags, worker.bytesSent(), worker.bytesReceived()));
    TrainingMeter training = worker.training();
    removeOnClose.addAll(registerTrainingGauges(registry, "gradwire", tags, training::progress));
    removeOnClose.add(
        FunctionCounter.builder("gradwire.samples", training, TrainingMeter::samples)
            .description("The samples that this worker has trained on")
            .tags(tags)
            .register(registry));
  }

  @Override
  public synchronized void onViewChanged(int number, List<Integer> ranks) {
    boolean first = members == 0;
    view = number;
    members = ranks.size();
    if (first) {
      removeOnClose.addAll(registerViewGauges(registry, tags, () -> view, () -> members));
    }
    Counter.builder("gradwire.view.changes")
        .description("How often this worker has seen the world's members change")
        .tags(tags)
        .register(registry)
        .increment(first ? 0 : 1);
  }

  @Override
  public synchronized void onCallFinished(CallEvent call) {
    MeterKey meterKey = new MeterKey(call.group(), call.call());
    CallMeters meters =
        calls.computeIfAbsent(hasRoom(calls, meterKey) ? meterKey : OTHER, this::register);
    CallStats stats = call.stats();
    meters.uncompressed.increment((double) stats.tensorBytes());
    meters.compressed.increment((double) stats.frameBytes());
    meters.encode.record(stats.encodeNs(), TimeUnit.NANOSECONDS);
    meters.wire.record(call.wireNs(), TimeUnit.NANOSECONDS);
    meters.decode.record(stats.decodeNs(), TimeUnit.NANOSECONDS);
  }

  private static boolean hasRoom(Map<MeterKey, ?> known, MeterKey meterKey) {
    return known.size() < MAX_METER_KEYS || known.containsKey(meterKey);
  }

  private CallMeters register(MeterKey meterKey) {
    Tags meterTags = tags.and(meterKey.tags("call"));
    return new CallMeters(
        registerByteCounter(
            "gradwire.uncompressed", "This worker's contributions before compression", meterTags),
        registerByteCounter(
            "gradwire.compressed", "This worker's contributions after compression", meterTags),
        registerTimer(
            "gradwire.encode", "The time of a call spent checking and compressing", meterTags),
        registerTimer("gradwire.wire", "The time of a call spent sending and waiting", meterTags),
        registerTimer(
            "gradwire.decode", "The time of a call spent decoding and summing", meterTags));
  }

  private Counter registerByteCounter(String name, String description, Tags meterTags) {
    return Counter.builder(name)
        .description(description)
        .baseUnit(BaseUnits.BYTES)
        .tags(meterTags)
        .register(registry);
  }

  private Timer registerTimer(String name, String description, Tags meterTags) {
    return Timer.builder(name).description(description).tags(meterTags).register(registry);
  }

  @Override
  public synchronized void onWaited(String group, List<Integer> peers, long startNs, long endNs) {
    for (int peer : peers) {
      waits.computeIfAbsent(peer, this::registerWaitCounter).increment((endNs - startNs) / 1e9);
    }
  }

  private Counter registerWaitCounter(int peer) {
    return Counter.builder("gradwire.peer.wait")
        .description("The time for which calls could not go on without a peer")
        .baseUnit("seconds")
        .tags(tags.and("peer", Integer.toString(peer)))
        .register(registry);
  }

  @Override
  public synchronized void onResidualMeasured(String group, String reducer, double residualNorm) {
    MeterKey meterKey = new MeterKey(group, reducer);
    if (hasRoom(residuals, meterKey)) {
      residuals.computeIfAbsent(meterKey, this::registerResidualGauge).set(residualNorm);
    }
  }

  private AtomicReference<Double> registerResidualGauge(MeterKey meterKey) {
    AtomicReference<Double> norm = new AtomicReference<>(0.0);
    removeOnClose.add(
        Gauge.builder("gradwire.residual.norm", norm::get)
            .description("The Euclidean norm of what a reducer has not sent yet")
            .tags(tags.and(meterKey.tags("reducer")))
            .register(registry));
    return norm;
  }

  @Override
  public void close() {
    onClose.run();
    synchronized (this) {
      removeOnClose.forEach(registry::remove);
    }
  }
}
