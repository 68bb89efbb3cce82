package io.gradwire.workloads.internal.forecast;

import io.gradwire.compress.Compression;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.DenseSpec;
import io.gradwire.compress.internal.codec.LocalSpec;
import io.gradwire.compress.internal.codec.Lz4Spec;
import io.gradwire.compress.internal.codec.Routing;
import io.gradwire.compress.internal.codec.SparseSpec;
import io.gradwire.internal.exchange.Costs;
import io.gradwire.internal.exchange.DenseExchange;
import io.gradwire.training.internal.Momentum;
import io.gradwire.transport.internal.Link;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;

/**
 * The cost model. An exchange takes half a round trip for each hop, and its bytes at the link's
 * slower rate. Coding takes its processor from the step, even where it runs behind that.
 */
public final class Forecaster {

  /** Ethernet frames of 1,514 bytes carry 1,448. */
  private static final double PAYLOAD = 1448.0 / 1514;

  /** The headers of a round's messages to one peer. */
  private static final int HEADER_BYTES = 100;

  /**
   * An optimizer alone takes about this many copies of the model. A step that is shorter runs on
   * something faster.
   */
  private static final int LEAST_COPIES_A_STEP = 4;

  /** Bytes a second that such a device is taken to copy. */
  public static final double ACCELERATOR_COPY_RATE = 1e12;

  /** Sparse frames are written and read on the host, wherever the tensors are. */
  private static final double HOST_NS_A_SPARSE_BYTE = 8;

  /** A scheme is good enough if its step is this near the fastest. */
  private static final double NEAR = 1.1;

  /** The usual schemes, the least lossy first. */
  private static final List<String> LEADING = List.of("none", "bf16", "int8", "int4", "local");

  private static final String SPARING = "local:every=%d,density=0.0025,bits=2";
  private static final int SPARING_EVERY = 10;
  private static final List<String> TRAILING = List.of("dgc", "topk", "powersgd", "diloco");

  /**
   * What is to be trained, and where.
   *
   * @param stepMs the compute of one step, without communication
   * @param copyRate the bytes a second that the training device copies, or 0 to work that out
   */
  public record Job(long parameters, int workers, Link link, double stepMs, double copyRate) {}

  private final Job job;
  private final Probe probe;
  private final double[] localNs;
  private final boolean assumesAccelerator;

  /** Turns a time for each element here into milliseconds for the model there. */
  private final double scale;

  public Forecaster(Job job, Probe probe) {
    this.job = job;
    this.probe = probe;
    localNs = probe.localNs();
    assumesAccelerator =
        job.copyRate == 0
            && job.stepMs * 1e6 < LEAST_COPIES_A_STEP * probe.copyNs() * job.parameters;
    scale = job.parameters / 1e6 * ownCopyRate() / copyRate();
  }

  public double ownCopyRate() {
    return Float.BYTES * 1e9 / probe.copyNs();
  }

  public double copyRate() {
    return assumesAccelerator
        ? ACCELERATOR_COPY_RATE
        : job.copyRate == 0 ? ownCopyRate() : job.copyRate;
  }

  public boolean assumesAccelerator() {
    return assumesAccelerator;
  }

  /**
   * One round. {@code ms} is from its start to its end, and {@code codingMs} the processor's part
   * of that.
   */
  private record Exchange(
      Routing way, double bytes, double ms, double codingMs, double memoryBytes) {}

  private Exchange exchange(Compression compression) {
    CodecSpec spec = CodecSpec.parse(compression.toString());
    Probe.Coding coding =
        probe.of(spec instanceof SparseSpec ? compression.with("warmup", "0") : compression);
    int workers = job.workers;
    long denseBytes = Float.BYTES * job.parameters;
    long frameBytes = Math.round(coding.bytes() * job.parameters);
    boolean sparse = spec instanceof SparseSpec;
    boolean exact = spec instanceof DenseSpec || spec instanceof Lz4Spec;
    Routing way = Costs.choose(spec.routing(), frameBytes, workers, exact);
    double bytes = Costs.bytesSent(way, frameBytes, workers);
    if (sparse && bytes > DenseExchange.bytesSent(denseBytes, workers)) {
      way = Costs.choose(Routing.AUTO, denseBytes, workers, true);
      bytes = Costs.bytesSent(way, denseBytes, workers);
    }
    boolean owners = way == Routing.OWNERS;
    int hops = workers == 1 ? 0 : (owners ? 2 : 1) * (spec.needsReducer() ? 2 : 1);
    bytes += (double) hops * HEADER_BYTES * (workers - 1);
    double latencyMs = hops * (job.link.roundTrip().plus(job.link.jitter()).toNanos() / 2e6);
    double sendingMs = Byte.SIZE * 1e3 * bytes / PAYLOAD / Math.min(job.link.up(), job.link.down());
    // Decoding a sparse sum is mostly writing its zeros, however many frames there are.
    double decodes = sparse ? 1 : owners ? 2 : workers;
    double codingMs =
        scale
            * (coding.encodeNs() * (owners ? 1 + 1.0 / workers : 1) + decodes * coding.decodeNs());
    if (sparse) {
      double own = Math.min(1, ownCopyRate() / copyRate());
      codingMs += HOST_NS_A_SPARSE_BYTE / 1e6 * (bytes + 2 * frameBytes * (1 - own));
    }
    // A gathered frame is encoded whole. Pieces for owners go as soon as each is encoded.
    boolean streams = owners && !sparse && !spec.needsReducer();
    double ms = latencyMs + (streams ? Math.max(sendingMs, codingMs) : sendingMs + codingMs);
    boolean residual =
        sparse || spec.needsReducer() || "true".equals(spec.options().get("feedback"));
    double arrays =
        (residual ? 1 + (owners ? 1.0 / workers : 0) : 0)
            + (Momentum.isOwnedBy(compression) ? 1 : 0);
    double frames = spec instanceof DenseSpec ? 0 : owners ? 2 : workers;
    return new Exchange(way, bytes, ms, codingMs, arrays * denseBytes + frames * frameBytes);
  }

  /**
   * Predicts one scheme.
   *
   * @throws IllegalArgumentException for a spec that trains no whole model
   */
  public Forecast of(String text) {
    Compression compression = Compression.parse(text);
    LocalSpec local = LocalSpec.of(compression).orElse(null);
    if (local == null) {
      Exchange round =
          exchange(
              Momentum.isOwnedBy(compression)
                  ? new Momentum(0.9, true).handTo(compression)
                  : compression);
      return new Forecast(text, round.way, round.bytes, job.stepMs + round.ms, round.memoryBytes);
    }
    Exchange round = exchange(local.changes());
    double passesMs = scale * (localNs[0] * (local.overlap() ? 1 : 2) + localNs[1]);
    double computeMs = local.every() * job.stepMs;
    double periodMs =
        passesMs
            + (local.overlap()
                ? Math.max(computeMs + round.codingMs, round.ms)
                : computeMs + round.ms);
    double arrays = local.momentum() > 0 ? 4 : 3;
    return new Forecast(
        text,
        round.way,
        round.bytes / local.every(),
        periodMs / local.every(),
        round.memoryBytes + arrays * Float.BYTES * job.parameters);
  }

  /**
   * The usual schemes, the least lossy first. Among them are the fewest steps between exchanges
   * that hide the link.
   */
  public List<Forecast> usual() {
    List<String> specs = new ArrayList<>(LEADING);
    int every = hiding("local:every=%d", 1);
    if (every > 1 && every < SPARING_EVERY) {
      specs.add(String.format(Locale.ROOT, "local:every=%d", every));
    }
    specs.add(String.format(Locale.ROOT, SPARING, hiding(SPARING, SPARING_EVERY)));
    specs.addAll(TRAILING);
    return specs.stream().map(this::of).toList();
  }

  private int hiding(String pattern, int least) {
    int every = least;
    while (every < 1_000_000
        && of(String.format(Locale.ROOT, pattern, every)).stepMs() > NEAR * job.stepMs) {
      every += 1 + every / SPARING_EVERY / 2;
    }
    return every;
  }

  /** The least lossy of the usual schemes that is nearly as fast as any. */
  public Forecast choose(List<Forecast> usual) {
    double bestMs = usual.stream().mapToDouble(Forecast::stepMs).min().orElseThrow();
    return usual.stream().filter(each -> each.stepMs() <= NEAR * bestMs).findFirst().orElseThrow();
  }
}
