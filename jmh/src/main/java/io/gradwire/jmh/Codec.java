package io.gradwire.jmh;

import io.gradwire.compress.Compressor;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.ActivationSpec;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.LocalSpec;
import io.gradwire.compress.internal.codec.PieceCodec;
import io.gradwire.compress.internal.codec.Pieces;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.frame.Span;
import io.gradwire.compress.internal.kernel.DeltaCode;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Weights;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Gives the benchmarks one interface for compressing with any kind of spec, on one worker and without a network. */
interface Codec extends AutoCloseable {
  /** Compresses one step's gradient, and returns how many bytes would be sent. */
  long compress(Tensor gradient);

  /** Decodes the last step into the output. */
  void decompress();

  @Override
  void close();

  /** For a local-updates spec, opens the codec that compresses its weight changes. */
  static Codec open(String text, KernelChoice choice, Tensor output) {
    CodecSpec spec = CodecSpec.parse(text);
    if (spec instanceof LocalSpec local) {
      return open(local.changes().toString(), choice, output);
    } else if (spec instanceof ActivationSpec activations) {
      return new Activations(activations, choice.open(), output);
    }
    Layout layout = Layout.flat(output.length());
    return spec.needsReducer()
        ? new Reduced(spec.codec(layout, choice), output)
        : new Framed(spec.codec(layout, choice), output);
  }

  /** A plain compressor. */
  final class Framed implements Codec {
    private final Compressor compressor;
    private final Tensor output;
    private Frame frame = new PagedFrame();

    Framed(Compressor compressor, Tensor output) {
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

  /** A reducer in a group of one. Each chunk needs the previous one decoded, so the time to compress includes decompressing. */
  final class Reduced implements Codec {
    private static final Weights ALONE = Weights.mean(1);

    private final PieceCodec codec;
    private final Pieces pieces;
    private final List<PagedFrame> terms;
    private final Tensor output;
    private long step;

    Reduced(PieceCodec codec, Tensor output) {
      this.codec = codec;
      this.output = output;
      pieces = codec.pieces(1);
      terms = Stream.generate(PagedFrame::new).limit(pieces.count()).toList();
    }

    @Override
    public long compress(Tensor gradient) {
      pieces.begin(gradient, new Pieces.Turn(++step, 1, 1, 0));
      return attempt(true);
    }

    @Override
    public void decompress() {
      attempt(false);
    }

    private long attempt(boolean encodes) {
      long bytes = 0;
      pieces.attempt(step, 0, DataType.FLOAT32);
      for (int piece = 0; piece < terms.size(); piece++) {
        if (encodes) {
          pieces.encode(piece, terms.get(piece));
        }
        pieces.decodeAndSum(piece, terms.subList(piece, piece + 1), ALONE, output);
        bytes += terms.get(piece).size();
      }
      pieces.commit();
      return bytes;
    }

    @Override
    public void close() {
      codec.close();
    }
  }

  /** Encodes the forward activations of one sample, with an in-memory delta buffer if the spec has one. */
  final class Activations implements Codec {
    private final DeltaCode code;
    private final Kernels kernels;
    private final @Nullable Tensor buffer;
    private final Tensor output;
    private final Span run;

    Activations(ActivationSpec spec, Kernels kernels, Tensor output) {
      this.kernels = kernels;
      this.output = output;
      code = spec.forward();
      kernels.follow(output);
      buffer = spec.buffer() == null ? null : kernels.allocate(output.length());
      run = new Span(new PagedFrame(), 0, code.bytes(output.length()));
      run.frame().resize(run.size());
    }

    @Override
    public long compress(Tensor gradient) {
      kernels.encodeDelta(gradient, buffer, code, run);
      return run.size();
    }

    @Override
    public void decompress() {
      kernels.decodeDelta(run, code, buffer != null, output);
    }

    @Override
    public void close() {
      kernels.close();
    }
  }
}
