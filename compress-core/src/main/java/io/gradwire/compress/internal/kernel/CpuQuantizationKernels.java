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
interface CpuQuantizationKernels extends Kernels {
  CpuTileRunner runner();

  /** The work on one strip. */
  interface StripStep<C> {
    void run(C coder, long at, int count);
  }

  private static <C> void forStripsIn(
      C coder, int strip, long from, long to, long length, StripStep<C> step) {
    for (long at = (from + strip - 1) / strip * strip; at < to; at += strip) {
      step.run(coder, at, (int) Math.min(strip, length - at));
    }
  }

  private void forEachStrip(Quantizer quantizer, long length, StripStep<BlockQuantizer> step) {
    CpuTileRunner runner = runner();
    runner.split(
        length,
        (s, from, to) -> {
          if (s.blockQuantizer == null || !s.blockQuantizer.quantizer().equals(quantizer)) {
            s.blockQuantizer = new BlockQuantizer(runner.loops, quantizer);
          }
          forStripsIn(s.blockQuantizer, s.blockQuantizer.stripLength(), from, to, length, step);
          s.blockQuantizer.release();
        });
  }

  private void forEachStrip(
      ActivationQuantizationFormat code, long length, StripStep<ActivationQuantizer> step) {
    CpuTileRunner runner = runner();
    runner.split(
        length,
        (s, from, to) -> {
          if (s.deltaQuantizer == null) {
            s.deltaQuantizer = new ActivationQuantizer(runner.loops);
          }
          forStripsIn(
              s.deltaQuantizer, ActivationQuantizer.stripLength(code), from, to, length, step);
        });
  }

  @Override
  default void quantize(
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

  @Override
  default void sumQuantized(
      List<FrameSlice> addends, Quantizer quantizer, SumCoefficients coefficients, Tensor out) {
    forEachStrip(
        quantizer, out.length(), (coder, at, n) -> coder.sum(addends, coefficients, at, n, out));
  }

  @Override
  default boolean isFinite(FrameSlice encoded, Quantizer quantizer, long length) {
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

  @Override
  default void encodeDelta(
      Tensor x, @Nullable Tensor base, ActivationQuantizationFormat code, FrameSlice out) {
    forEachStrip(code, x.length(), (coder, at, n) -> coder.encode(x, base, code, at, n, out));
  }

  @Override
  default void decodeDelta(
      FrameSlice encoded, ActivationQuantizationFormat code, boolean adds, Tensor out) {
    forEachStrip(
        code, out.length(), (coder, at, n) -> coder.decode(encoded, code, adds, at, n, out));
  }
}
