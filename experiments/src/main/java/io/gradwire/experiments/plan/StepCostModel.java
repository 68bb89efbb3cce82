package io.gradwire.experiments.plan;

import io.gradwire.compress.Compression;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.ExchangePattern;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.compress.internal.codec.elementwise.ElementwiseSpec;
import io.gradwire.compress.internal.codec.sparse.SparseSpec;
import io.gradwire.internal.exchange.AlgorithmSelector;
import io.gradwire.internal.exchange.DenseExchange;
import io.gradwire.training.adapter.SgdMomentum;
import io.gradwire.training.internal.local.LocalSgdSettings;
import io.gradwire.transport.internal.LinkProfile;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.stream.Stream;

/**
 * Predicts the cost of a training step for {@code gradwire plan}. An exchange takes half a round
 * trip for each hop, plus the time of its bytes at the link's slower rate. Encoding and decoding
 * take processor time from the step, even when the exchange overlaps it.
 */
public final class StepCostModel {

  /** An Ethernet frame of 1,514 bytes carries 1,448 bytes of TCP payload. */
  private static final double PAYLOAD_FRACTION = 1448.0 / 1514;

  /** The header bytes in a round's messages to one peer. */
  private static final int HEADER_BYTES = 100;

  /**
   * The optimizer alone takes about as long as this many copies of the model. A shorter step must
   * be running on a faster device than this machine.
   */
  private static final int MIN_COPIES_PER_STEP = 4;

  /** The assumed copy rate of an accelerator, in bytes a second. */
  public static final double ACCELERATOR_COPY_RATE = 1e12;

  /** Sparse frames are encoded and decoded on the host, wherever the tensors are. */
  private static final double HOST_NS_PER_SPARSE_BYTE = 8;

  /** A spec is fast enough if its step time is within this factor of the fastest. */
  private static final double STEP_TIME_TOLERANCE = 1.1;

  /** The first of the standard specs, ordered from least to most lossy. */
  private static final List<String> LESS_LOSSY_SPECS =
      List.of("none", "bf16", "int8", "int4", "local");

  private static final String LOW_TRAFFIC_SPEC = "local:every=%d,density=0.0025,bits=2";
  private static final int LOW_TRAFFIC_MIN_EVERY = 10;
  private static final List<String> MORE_LOSSY_SPECS = List.of("dgc", "topk", "powersgd", "diloco");

  /**
   * The job to predict.
   *
   * @param stepMs the compute time of one step, without communication
   * @param copyRate the training device's copy rate in bytes a second, or 0 to estimate it
   */
  public record Job(
      long parameters, int workers, LinkProfile link, double stepMs, double copyRate) {}

  private final Job job;
  private final CodecProfiler profiler;
  private final double rebaseNs;
  private final boolean assumesAccelerator;

  /**
   * Converts nanoseconds for each element on this machine to milliseconds for the whole model on
   * the training device.
   */
  private final double scale;

  public StepCostModel(Job job, CodecProfiler profiler) {
    this.job = job;
    this.profiler = profiler;
    rebaseNs = profiler.rebaseNs();
    assumesAccelerator =
        job.copyRate == 0
            && job.stepMs * 1e6 < MIN_COPIES_PER_STEP * profiler.copyNs() * job.parameters;
    scale = job.parameters / 1e6 * hostCopyRate() / copyRate();
  }

  public double hostCopyRate() {
    return Float.BYTES * 1e9 / profiler.copyNs();
  }

  public double copyRate() {
    return assumesAccelerator
        ? ACCELERATOR_COPY_RATE
        : job.copyRate == 0 ? hostCopyRate() : job.copyRate;
  }

  public boolean assumesAccelerator() {
    return assumesAccelerator;
  }

  /**
   * The cost of one round. {@code ms} is its total duration, of which {@code codingMs} is processor
   * time.
   */
  private record ExchangeCost(
      ExchangePattern routing, double bytes, double ms, double codingMs, double memoryBytes) {}

  private ExchangeCost exchangeCost(Compression compression) {
    CodecSpec spec = CodecSpec.parse(compression.toString());
    CodecProfiler.CodecCost codecCost =
        profiler.measure(
            spec instanceof SparseSpec ? compression.with("warmup", "0") : compression);
    int workers = job.workers;
    long denseBytes = Float.BYTES * job.parameters;
    long frameBytes = Math.round(codecCost.bytes() * job.parameters);
    boolean sparse = spec instanceof SparseSpec;
    boolean exact = spec instanceof ElementwiseSpec elementwise && elementwise.quantizer() == null;
    ExchangePattern routing = AlgorithmSelector.choose(spec.routing(), frameBytes, workers, exact);
    double bytes = AlgorithmSelector.bytesSent(routing, frameBytes, workers);
    if (sparse && bytes > DenseExchange.bytesSent(denseBytes, workers)) {
      routing = AlgorithmSelector.choose(ExchangePattern.AUTO, denseBytes, workers, true);
      bytes = AlgorithmSelector.bytesSent(routing, denseBytes, workers);
    }
    boolean owners = routing == ExchangePattern.OWNERS;
    int hops = workers == 1 ? 0 : (owners ? 2 : 1) * (spec.needsReducer() ? 2 : 1);
    bytes += (double) hops * HEADER_BYTES * (workers - 1);
    double latencyMs = hops * (job.link.roundTrip().plus(job.link.jitter()).toNanos() / 2e6);
    double sendingMs =
        Byte.SIZE * 1e3 * bytes / PAYLOAD_FRACTION / Math.min(job.link.up(), job.link.down());
    // Decoding a sparse sum is mostly writing zeros, however many frames there are.
    double decodes = sparse ? 1 : owners ? 2 : workers;
    double codingMs =
        scale
            * (codecCost.encodeNs() * (owners ? 1 + 1.0 / workers : 1)
                + decodes * codecCost.decodeNs());
    if (sparse) {
      double hostSpeedRatio = Math.min(1, hostCopyRate() / copyRate());
      codingMs += HOST_NS_PER_SPARSE_BYTE / 1e6 * (bytes + 2 * frameBytes * (1 - hostSpeedRatio));
    }
    // A gathered frame is encoded before it is sent. Chunks for owners are sent as each is encoded.
    boolean streams = owners && !sparse && !spec.needsReducer();
    double ms = latencyMs + (streams ? Math.max(sendingMs, codingMs) : sendingMs + codingMs);
    boolean residual =
        sparse || spec.needsReducer() || "true".equals(spec.options().get("feedback"));
    double arrays =
        (residual ? 1 + (owners ? 1.0 / workers : 0) : 0)
            + (SgdMomentum.isAppliedBy(compression) ? 1 : 0);
    double frames = spec.isUncompressed() ? 0 : owners ? 2 : workers;
    return new ExchangeCost(
        routing, bytes, ms, codingMs, arrays * denseBytes + frames * frameBytes);
  }

  /**
   * Predicts the cost under one spec.
   *
   * @throws IllegalArgumentException if the spec cannot train a whole (unsplit) model
   */
  public StepCostForecast forecast(String text) {
    Compression compression = Compression.parse(text);
    if (LocalSgdSpec.of(compression).isEmpty()) {
      ExchangeCost round =
          exchangeCost(
              SgdMomentum.isAppliedBy(compression)
                  ? SgdMomentum.of(0.9, true).fillIn(compression)
                  : compression);
      return new StepCostForecast(
          text, round.routing, round.bytes, job.stepMs + round.ms, round.memoryBytes);
    }
    LocalSgdSpec local =
        LocalSgdSettings.deriveForSgd(compression, job.parameters, job.workers).spec();
    if (!local.rules().isEmpty()) {
      throw new IllegalArgumentException(
          "plan does not know the model's parts, so it cannot apply rules; leave them out");
    }
    ExchangeCost round = exchangeCost(local.similarGradientCodec());
    double passesMs = scale * rebaseNs * (local.overlap() ? 1 : 2);
    double computeMs = local.every() * job.stepMs;
    double periodMs =
        passesMs
            + (local.overlap()
                ? Math.max(computeMs + round.codingMs, round.ms)
                : computeMs + round.ms);
    // The shared weights and the baseline, and whichever further arrays the settings need.
    long arrays =
        2
            + Stream.of(local.momentum() > 0, local.number("lead") > 0, local.density() == 1)
                .filter(needed -> needed)
                .count();
    return new StepCostForecast(
        text,
        round.routing,
        round.bytes / local.every(),
        periodMs / local.every(),
        round.memoryBytes + arrays * Float.BYTES * job.parameters);
  }

  /**
   * Predicts the standard specs, from least to most lossy. They include local updates with the
   * shortest interval that hides the exchange.
   */
  public List<StepCostForecast> forecastStandardSpecs() {
    List<String> specs = new ArrayList<>(LESS_LOSSY_SPECS);
    int every = intervalThatHidesExchange("local:every=%d", 1);
    if (every > 1 && every < LOW_TRAFFIC_MIN_EVERY) {
      specs.add(String.format(Locale.ROOT, "local:every=%d", every));
    }
    specs.add(
        String.format(
            Locale.ROOT,
            LOW_TRAFFIC_SPEC,
            intervalThatHidesExchange(LOW_TRAFFIC_SPEC, LOW_TRAFFIC_MIN_EVERY)));
    specs.addAll(MORE_LOSSY_SPECS);
    return specs.stream().map(this::forecast).toList();
  }

  private int intervalThatHidesExchange(String pattern, int minEvery) {
    int every = minEvery;
    while (every < 1_000_000
        && forecast(String.format(Locale.ROOT, pattern, every)).stepMs()
            > STEP_TIME_TOLERANCE * job.stepMs) {
      every += 1 + every / LOW_TRAFFIC_MIN_EVERY / 2;
    }
    return every;
  }

  /** Returns the least lossy candidate that is nearly as fast as the fastest. */
  public StepCostForecast recommend(List<StepCostForecast> candidates) {
    double bestMs = candidates.stream().mapToDouble(StepCostForecast::stepMs).min().orElseThrow();
    return candidates.stream()
        .filter(each -> each.stepMs() <= STEP_TIME_TOLERANCE * bestMs)
        .findFirst()
        .orElseThrow();
  }
}
