package io.gradwire.jmh;

import io.gradwire.compress.Compressor;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.ActivationCodecSpec;
import io.gradwire.compress.internal.codec.ChunkedStep;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.LocalSpec;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.DeltaFormat;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Gives the benchmarks one interface for compressing with any kind of spec, on one worker and
 * without a network.
 */
interface BenchmarkedCodec extends AutoCloseable {
  /** Compresses one step's gradient, and returns how many bytes would be sent. */
  long compress(Tensor gradient);

  /** Decodes the last step into the output. */
  void decompress();

  @Override
  void close();

  /** For a local-updates spec, opens the codec that compresses its weight changes. */
  static BenchmarkedCodec open(String text, KernelChoice choice, Tensor output) {
    CodecSpec spec = CodecSpec.parse(text);
    if (spec instanceof LocalSpec local) {
      return open(local.deltaCompression().toString(), choice, output);
    } else if (spec instanceof ActivationCodecSpec activations) {
      return new ActivationCodec(activations, choice.open(), output);
    }
    Layout layout = Layout.flat(output.length());
    return spec.needsReducer()
        ? new ReducerCodec(spec.codec(layout, choice), output)
        : new CompressorCodec(spec.codec(layout, choice), output);
  }

  /** A plain compressor. */
  final class CompressorCodec implements BenchmarkedCodec {
    private final Compressor compressor;
    private final Tensor output;
    private Frame frame = new PagedFrame();

    CompressorCodec(Compressor compressor, Tensor output) {
      this.compressor = compressor;
      this.output = output;
    }

    @Override
    public long compress(Tensor gradient) {
      frame = compressor.compress(gradient);
      return frame.size();
    }

    @Override
    public void decompress() {
      compressor.decompress(frame, output);
    }

    @Override
    public void close() {
      compressor.close();
    }
  }

  /**
   * A reducer in a group of one. Each chunk needs the previous one decoded, so the time to compress
   * includes decompressing.
   */
  final class ReducerCodec implements BenchmarkedCodec {
    private static final SumCoefficients SINGLE_MEMBER = SumCoefficients.mean(1);

    private final StatefulCodec codec;
    private final ChunkedStep chunkedStep;
    private final List<PagedFrame> frames;
    private final Tensor output;
    private long step;

    ReducerCodec(StatefulCodec codec, Tensor output) {
      this.codec = codec;
      this.output = output;
      chunkedStep = codec.splitIntoChunks(1);
      frames = Stream.generate(PagedFrame::new).limit(chunkedStep.chunkCount()).toList();
    }

    @Override
    public long compress(Tensor gradient) {
      chunkedStep.begin(gradient, new ChunkedStep.StepParams(++step, 1, 1, 0));
      return runStep(true);
    }

    @Override
    public void decompress() {
      runStep(false);
    }

    private long runStep(boolean encode) {
      long bytes = 0;
      chunkedStep.beginAttempt(step, 0, DataType.FLOAT32);
      for (int chunk = 0; chunk < frames.size(); chunk++) {
        if (encode) {
          chunkedStep.encode(chunk, frames.get(chunk));
        }
        chunkedStep.decodeAndSum(chunk, frames.subList(chunk, chunk + 1), SINGLE_MEMBER, output);
        bytes += frames.get(chunk).size();
      }
      chunkedStep.commit();
      return bytes;
    }

    @Override
    public void close() {
      codec.close();
    }
  }

  /**
   * Encodes the forward activations of one sample, with an in-memory delta buffer if the spec has
   * one.
   */
  final class ActivationCodec implements BenchmarkedCodec {
    private final DeltaFormat code;
    private final Kernels kernels;
    private final @Nullable Tensor buffer;
    private final Tensor output;
    private final FrameSlice encoded;

    ActivationCodec(ActivationCodecSpec spec, Kernels kernels, Tensor output) {
      this.kernels = kernels;
      this.output = output;
      code = spec.forward();
      kernels.useDeviceOf(output);
      buffer = spec.buffer() == null ? null : kernels.allocate(output.length());
      encoded = new FrameSlice(new PagedFrame(), 0, code.bytes(output.length()));
      encoded.frame().resize(encoded.size());
    }

    @Override
    public long compress(Tensor gradient) {
      kernels.encodeDelta(gradient, buffer, code, encoded);
      return encoded.size();
    }

    @Override
    public void decompress() {
      kernels.decodeDelta(encoded, code, buffer != null, output);
    }

    @Override
    public void close() {
      kernels.close();
    }
  }
}
