package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.Span;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import org.jspecify.annotations.Nullable;

/** The quantization and delta kernels of {@link CpuKernels}. They work in strips of whole blocks, and each thread handles the strips that start in its slice. */
final class CpuCoding {
  private final Loops loops;
  private final Crew crew;
  private final @Nullable StripCoder[] quantizers;
  private final @Nullable DeltaCoder[] deltas;

  private interface Strip<C> {
    void run(C coder, long at, int count);
  }

  CpuCoding(Loops loops, Crew crew, int threads) {
    this.loops = loops;
    this.crew = crew;
    quantizers = new StripCoder[threads];
    deltas = new DeltaCoder[threads];
  }

  private static <C> void strips(
      C coder, int strip, long from, long to, long length, Strip<C> step) {
    for (long at = (from + strip - 1) / strip * strip; at < to; at += strip) {
      step.run(coder, at, (int) Math.min(strip, length - at));
    }
  }

  private void eachStrip(Quantizer quantizer, long length, Strip<StripCoder> step) {
    crew.split(
        length,
        (share, from, to) -> {
          StripCoder coder = quantizers[share];
          if (coder == null || !coder.quantizer().equals(quantizer)) {
            coder = new StripCoder(loops, quantizer);
            quantizers[share] = coder;
          }
          strips(coder, coder.length(), from, to, length, step);
          coder.release();
        });
  }

  private void eachStrip(DeltaCode code, long length, Strip<DeltaCoder> step) {
    crew.split(
        length,
        (share, from, to) -> {
          DeltaCoder coder = deltas[share];
          if (coder == null) {
            coder = new DeltaCoder(loops);
            deltas[share] = coder;
          }
          strips(coder, DeltaCoder.length(code), from, to, length, step);
        });
  }

  void quantize(
      Tensor x, float scale, @Nullable Tensor residual, Quantizer quantizer, long seed, Span out) {
    eachStrip(
        quantizer,
        x.length(),
        (coder, at, n) -> coder.encode(x, scale, residual, seed, at, n, out));
  }

  void sum(List<Span> terms, Quantizer quantizer, Weights weights, Tensor out) {
    eachStrip(quantizer, out.length(), (coder, at, n) -> coder.sum(terms, weights, at, n, out));
  }

  boolean isFinite(Span run, Quantizer quantizer, long length) {
    AtomicBoolean finite = new AtomicBoolean(true);
    eachStrip(
        quantizer,
        length,
        (coder, at, n) -> {
          if (!coder.isFinite(run, at, n)) {
            finite.set(false);
          }
        });
    return finite.get();
  }

  void encodeDelta(Tensor x, @Nullable Tensor base, DeltaCode code, Span out) {
    eachStrip(code, x.length(), (coder, at, n) -> coder.encode(x, base, code, at, n, out));
  }

  void decodeDelta(Span run, DeltaCode code, boolean adds, Tensor out) {
    eachStrip(code, out.length(), (coder, at, n) -> coder.decode(run, code, adds, at, n, out));
  }
}
