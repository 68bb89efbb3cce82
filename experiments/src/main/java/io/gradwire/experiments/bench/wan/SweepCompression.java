package io.gradwire.experiments.bench.wan;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Compressor;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.compress.internal.codec.composite.PerLayerSpec;
import io.gradwire.compress.internal.codec.sparse.SparseSpec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.internal.exchange.DenseExchange;
import io.gradwire.training.adapter.SgdMomentum;
import io.gradwire.training.internal.local.LocalSgdSettings;
import java.util.Map;
import java.util.Random;

/**
 * One of the compression specs that a sweep compares, with an estimate of its traffic.
 *
 * @param text the spec as the user wrote it
 * @param bytesPerElement the approximate frame bytes for each element and step. The estimate is the
 *     same on every machine.
 */
record SweepCompression(String text, Compression compression, double bytesPerElement) {
  static final Map<String, String> SCALAR_KERNELS = Map.of("GRADWIRE_KERNELS", "scalar");

  private static final int SAMPLE_ELEMENTS = 1 << 16;
  private static final int TYPICAL_ELEMENTS = 2_000_000;

  /** Parses a spec, and rejects one that cannot train a whole (unsplit) model. */
  static SweepCompression parse(String text) {
    Compression compression = Compression.parse(text);
    return new SweepCompression(
        text,
        compression,
        LocalSgdSpec.of(compression)
            .map(local -> LocalSgdSettings.deriveForSgd(compression, TYPICAL_ELEMENTS, 2).spec())
            .map(local -> estimateBytesPerElement(local.similarGradientCodec()) / local.every())
            .orElseGet(
                () -> estimateBytesPerElement(SgdMomentum.of(0.9, true).fillIn(compression))));
  }

  /**
   * Compresses Gaussian noise with the spec's base codec, skipping its warm-up. PowerSGD's factors
   * count as zero bytes.
   */
  private static double estimateBytesPerElement(Compression compression) {
    CodecSpec spec = CodecSpec.parse(compression.toString());
    spec = spec instanceof PerLayerSpec ruled ? ruled.base() : spec;
    spec = spec instanceof SparseSpec ? spec.with("warmup", "0") : spec;
    if (spec.needsReducer()) {
      return 0;
    }
    Random random = new Random(0);
    float[] noise = new float[SAMPLE_ELEMENTS];
    for (int i = 0; i < SAMPLE_ELEMENTS; i++) {
      noise[i] = (float) random.nextGaussian();
    }
    try (Compressor compressor =
        spec.codec(Layout.flat(SAMPLE_ELEMENTS), KernelChoice.from(SCALAR_KERNELS))) {
      return (double) compressor.compress(Tensor.wrap(noise)).size() / SAMPLE_ELEMENTS;
    }
  }

  boolean hasRules() {
    return CodecSpec.parse(compression.toString()) instanceof PerLayerSpec;
  }

  /**
   * False for local updates, which need weights, and for per-layer rules, which need a model's
   * parts.
   */
  boolean supportsAllReduce() {
    return !hasRules() && LocalSgdSpec.of(compression).isEmpty();
  }

  /** The approximate bytes that a worker sends in a step. */
  double bytesSent(long elements, int workers) {
    return DenseExchange.bytesSent(Math.round(bytesPerElement * elements), workers);
  }
}
