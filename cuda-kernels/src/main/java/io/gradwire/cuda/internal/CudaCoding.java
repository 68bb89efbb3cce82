package io.gradwire.cuda.internal;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.Span;
import io.gradwire.compress.internal.kernel.DeltaCode;
import io.gradwire.compress.internal.kernel.Quantizer;
import io.gradwire.compress.internal.kernel.Weights;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** Launches the kernels of quantize.cu and delta.cu. A long range is processed in chunks of whole quantization blocks, which bounds the scratch memory. */
@SuppressWarnings("EnumOrdinal") // The self-test at first use would detect a reordered enum.
final class CudaCoding {
  /** The approximate maximum number of elements in a chunk, over all addends of a sum. */
  private static final int STRETCH = 1 << 24;

  private static final int OCTETS = 8 * Program.THREADS;
  private static final int LANES = 32;

  /** The kernels access eight elements at a time, so the last access can go past the end of the encoded bytes. */
  private static final int PADDING = 16;

  private final Workspace space;

  private interface Stretch {
    void run(Pass pass, long start, long length);
  }

  CudaCoding(Workspace space) {
    this.space = space;
  }

  private void inStretches(long length, int terms, int block, Stretch work) {
    long most = Math.max(1L, STRETCH / Math.max(1, terms) / block) * block;
    for (long at = 0; at < length; at += most) {
      long start = at;
      space.run(pass -> work.run(pass, start, Math.min(most, length - start)));
    }
  }

  private static long padded(long bytes) {
    return (bytes + 2 * PADDING - 1) & -PADDING;
  }

  /** Returns how many adjacent threads share a quantization block: one per eight elements, rounded up to a power of two, and at most a warp. */
  private static int lanesFor(int block) {
    return Math.min(LANES, Integer.highestOneBit(2 * (block / 8) - 1));
  }

  private static void fetch(Pass pass, long run, long size, Span to, long offset) {
    pass.conveyor()
        .download(
            run,
            size,
            1,
            (bytes, first, count) -> to.frame().write(to.at() + offset + first, bytes));
  }

  private static void send(Pass pass, Span from, long offset, long size, long run) {
    pass.conveyor()
        .upload(
            run,
            size,
            1,
            (bytes, first, count) -> from.frame().read(from.at() + offset + first, bytes));
  }

  void encodeDelta(Tensor x, @Nullable Tensor base, DeltaCode code, Span out) {
    int lanes = lanesFor(code.block());
    inStretches(
        x.length(),
        1,
        code.block(),
        (pass, start, length) -> {
          View in = pass.reading(x.slice(start, length));
          View kept = pass.updating(base == null ? null : base.slice(start, length));
          long run = pass.scratch(padded(code.bytes(length)));
          long perBlock = (long) (Program.THREADS / lanes) * code.block();
          pass.launch(
              "encodeDelta", length, perBlock, in, kept, code.bits(), code.block(), lanes, run);
          fetch(pass, run, code.bytes(length), out, code.bytes(start));
        });
  }

  void decodeDelta(Span from, DeltaCode code, boolean adds, Tensor out) {
    inStretches(
        out.length(),
        1,
        code.block(),
        (pass, start, length) -> {
          long run = pass.scratch(padded(code.bytes(length)));
          send(pass, from, code.bytes(start), code.bytes(length), run);
          Tensor stretch = out.slice(start, length);
          View to = adds ? pass.updating(stretch) : pass.writing(stretch);
          pass.launch("decodeDelta", length, OCTETS, run, code.bits(), code.block(), adds, to);
        });
  }

  void quantize(
      Tensor x, float scale, @Nullable Tensor residual, Quantizer quantizer, long seed, Span out) {
    int format = quantizer.format().ordinal();
    int block = quantizer.block();
    int lanes = lanesFor(block);
    inStretches(
        x.length(),
        1,
        block,
        (pass, start, length) -> {
          View in = pass.reading(x.slice(start, length));
          View kept = pass.updating(residual == null ? null : residual.slice(start, length));
          long size = quantizer.bytes(length);
          long run = pass.scratch(padded(size));
          if (quantizer.format().hasBlocks()) {
            long perBlock = (long) (Program.THREADS / lanes) * block;
            pass.launch(
                "encodeLevels",
                length,
                perBlock,
                in,
                scale,
                kept,
                format,
                block,
                lanes,
                quantizer.stochastic(),
                seed,
                start,
                run);
          } else {
            pass.launch("encodeHalves", length, OCTETS, in, scale, kept, format, run);
          }
          fetch(pass, run, size, out, quantizer.bytes(start));
        });
  }

  void sum(List<Span> terms, Quantizer quantizer, Weights weights, Tensor out) {
    List<Float> coefficients =
        IntStream.range(0, terms.size()).mapToObj(weights::coefficient).toList();
    inStretches(
        out.length(),
        terms.size(),
        quantizer.block(),
        (pass, start, length) -> {
          long size = quantizer.bytes(length);
          long stride = padded(size);
          long runs = pass.scratch(stride * terms.size());
          for (int t = 0; t < terms.size(); t++) {
            send(pass, terms.get(t), quantizer.bytes(start), size, runs + t * stride);
          }
          pass.launch(
              "sumQuantized",
              length,
              OCTETS,
              runs,
              stride,
              pass.table(
                  coefficients, Float.BYTES, (coefficient, bytes) -> bytes.putFloat(coefficient)),
              terms.size(),
              weights.divisor(),
              quantizer.format().ordinal(),
              quantizer.block(),
              pass.writing(out.slice(start, length)));
        });
  }
}
