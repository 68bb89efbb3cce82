package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.FrameSlice;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import org.jspecify.annotations.Nullable;

/**
 * The quantization and delta kernels of {@link CpuKernels}. They work in strips of whole blocks,
 * and each thread handles the strips that start in its slice.
 */
final class CpuQuantizationKernels {
  private final KernelLoops loops;
  private final KernelThreadPool pool;
  private final @Nullable BlockQuantizer[] quantizers;
  private final @Nullable DeltaQuantizer[] deltaQuantizers;

  private interface StripStep<C> {
    void run(C coder, long at, int count);
  }

  CpuQuantizationKernels(KernelLoops loops, KernelThreadPool pool) {
    this.loops = loops;
    this.pool = pool;
    quantizers = new BlockQuantizer[pool.threads()];
    deltaQuantizers = new DeltaQuantizer[pool.threads()];
  }

  private static <C> void forStripsIn(
      C coder, int strip, long from, long to, long length, StripStep<C> step) {
    for (long at = (from + strip - 1) / strip * strip; at < to; at += strip) {
      step.run(coder, at, (int) Math.min(strip, length - at));
    }
  }

  private void forEachStrip(Quantizer quantizer, long length, StripStep<BlockQuantizer> step) {
    pool.split(
        length,
        (slice, from, to) -> {
          BlockQuantizer coder = quantizers[slice];
          if (coder == null || !coder.quantizer().equals(quantizer)) {
            coder = new BlockQuantizer(loops, quantizer);
            quantizers[slice] = coder;
          }
          forStripsIn(coder, coder.stripLength(), from, to, length, step);
          coder.release();
        });
  }

  private void forEachStrip(DeltaFormat code, long length, StripStep<DeltaQuantizer> step) {
    pool.split(
        length,
        (slice, from, to) -> {
          DeltaQuantizer coder = deltaQuantizers[slice];
          if (coder == null) {
            coder = new DeltaQuantizer(loops);
            deltaQuantizers[slice] = coder;
          }
          forStripsIn(coder, DeltaQuantizer.stripLength(code), from, to, length, step);
        });
  }

  void quantize(
      Tensor x,
      float scale,
      @Nullable Tensor residual,
      Quantizer quantizer,
      long seed,
      FrameSlice out) {
    forEachStrip(
        quantizer,
        x.length(),
        (coder, at, n) -> coder.encode(x, scale, residual, seed, at, n, out));
  }

  void sum(
      List<FrameSlice> addends, Quantizer quantizer, SumCoefficients coefficients, Tensor out) {
    forEachStrip(
        quantizer, out.length(), (coder, at, n) -> coder.sum(addends, coefficients, at, n, out));
  }

  boolean isFinite(FrameSlice encoded, Quantizer quantizer, long length) {
    AtomicBoolean finite = new AtomicBoolean(true);
    forEachStrip(
        quantizer,
        length,
        (coder, at, n) -> {
          if (!coder.isFinite(encoded, at, n)) {
            finite.set(false);
          }
        });
    return finite.get();
  }

  void encodeDelta(Tensor x, @Nullable Tensor base, DeltaFormat code, FrameSlice out) {
    forEachStrip(code, x.length(), (coder, at, n) -> coder.encode(x, base, code, at, n, out));
  }

  void decodeDelta(FrameSlice encoded, DeltaFormat code, boolean adds, Tensor out) {
    forEachStrip(
        code, out.length(), (coder, at, n) -> coder.decode(encoded, code, adds, at, n, out));
  }
}
