package io.gradwire.jmh;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Compressor;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.ActivationCodecSpec;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.training.internal.local.LocalSgdSettings;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.ToLongFunction;
import java.util.stream.Stream;

/**
 * Compresses with any kind of spec for the benchmarks, on one worker and without a network.
 *
 * @param encoder compresses one step's gradient, and returns how many bytes would be sent
 * @param decoder decodes the last step into the output
 */
record BenchmarkedCodec(ToLongFunction<Tensor> encoder, Runnable decoder, Runnable closer)
    implements AutoCloseable {
  private static final SumCoefficients SINGLE_MEMBER = SumCoefficients.mean(1);

  /** For a local-updates spec, opens the codec that compresses its weight changes. */
  static BenchmarkedCodec open(String text, KernelChoice choice, Tensor output) {
    CodecSpec spec = CodecSpec.parse(text);
    if (spec instanceof LocalSgdSpec) {
      LocalSgdSettings local =
          LocalSgdSettings.deriveForSgd(Compression.parse(text), output.length(), 2);
      return open(local.spec().similarGradientCodec().toString(), choice, output);
    } else if (spec instanceof ActivationCodecSpec activations) {
      return ofActivations(activations, choice.open(), output);
    }
    StatefulCodec codec = spec.codec(Layout.flat(output.length()), choice);
    return spec.needsReducer() ? ofReducer(codec, output) : ofCompressor(codec, output);
  }

  private static BenchmarkedCodec ofCompressor(Compressor compressor, Tensor output) {
    Frame[] last = new Frame[1];
    return new BenchmarkedCodec(
        gradient -> {
          last[0] = compressor.compress(gradient);
          return last[0].size();
        },
        () -> compressor.decompress(last[0], output),
        compressor::close);
  }

  /**
   * A reducer in a group of one. Each chunk needs the previous one decoded, so the time to compress
   * includes decompressing.
   */
  private static BenchmarkedCodec ofReducer(StatefulCodec codec, Tensor output) {
    List<PagedFrame> frames =
        Stream.generate(PagedFrame::new).limit(codec.chunks().size()).toList();
    AtomicLong step = new AtomicLong();
    return new BenchmarkedCodec(
        gradient -> {
          codec.begin(gradient, new StatefulCodec.StepParams(step.incrementAndGet(), 1, 1, 0));
          runStep(codec, frames, true, output);
          return frames.stream().mapToLong(PagedFrame::size).sum();
        },
        () -> runStep(codec, frames, false, output),
        codec::close);
  }

  private static void runStep(
      StatefulCodec codec, List<PagedFrame> frames, boolean encode, Tensor output) {
    codec.beginAttempt(0, 0, output);
    for (int i = 0; i < frames.size(); i++) {
      if (encode) {
        codec.chunks().get(i).encode(frames.get(i));
      }
      codec.chunks().get(i).decodeAndSum(frames.subList(i, i + 1), SINGLE_MEMBER);
    }
    codec.commit();
  }

  /** Encodes one sample's forward activations, with a buffer in memory if the spec has one. */
  private static BenchmarkedCodec ofActivations(
      ActivationCodecSpec spec, Kernels kernels, Tensor output) {
    kernels.useDeviceOf(output);
    Tensor buffer = spec.buffer() == null ? null : kernels.allocate(output.length());
    FrameSlice encoded = new FrameSlice(new PagedFrame(), 0, spec.forward().bytes(output.length()));
    encoded.frame().resize(encoded.size());
    return new BenchmarkedCodec(
        activations -> {
          kernels.encodeDelta(activations, buffer, spec.forward(), encoded);
          return encoded.size();
        },
        () -> kernels.decodeDelta(encoded, spec.forward(), buffer != null, output),
        kernels::close);
  }

  long compress(Tensor gradient) {
    return encoder.applyAsLong(gradient);
  }

  void decompress() {
    decoder.run();
  }

  @Override
  public void close() {
    closer.run();
  }
}
