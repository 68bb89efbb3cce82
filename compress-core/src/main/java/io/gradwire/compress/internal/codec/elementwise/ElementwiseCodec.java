package io.gradwire.compress.internal.codec.elementwise;

import static io.gradwire.compress.Layout.Kind.COMPRESSED;
import static io.gradwire.compress.Layout.Kind.DENSE;
import static io.gradwire.compress.Layout.Kind.FROZEN;
import static io.gradwire.compress.Layout.Kind.STATISTIC;
import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.ChunkLayout;
import io.gradwire.compress.internal.codec.CodecCheckpointHeader;
import io.gradwire.compress.internal.codec.CodecChunk;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.codec.GradientChecks;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.codec.StatelessCodec;
import io.gradwire.compress.internal.codec.state.OwnerResidual;
import io.gradwire.compress.internal.codec.state.OwnerSlicing;
import io.gradwire.compress.internal.codec.state.RangeResiduals;
import io.gradwire.compress.internal.frame.CodecFrameHeader;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.SplitMixRandom;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Builds a stateful codec, with optional error feedback, on a {@link StatelessCodec}: {@code none},
 * {@code lz4} or a quantizer. A frame holds a header, the uncompressed parts in the header's type,
 * and then, aligned to 4 bytes, the compressed parts as one encoded range. The chunks cover the
 * compressed parts, then the dense parts, then the statistics, and each is one encoded range.
 *
 * <p>{@code none} holds every element that is not frozen, in the frame's type. Other codecs:
 *
 * <pre>
 * fp16, bf16        2 bytes for each element
 * int8, int4, int2  for each block, the step as fp32 and the levels in two's complement, from the
 *                   low bits of each byte up; a short last block is padded to a byte with zeros
 * sign              the same with one bit for each element, which is 1 for negative
 * lz4               see Lz4Codec: chunks of 2^18 elements, and a last byte of 2 (fp32), 3 (fp16)
 *                   or 4 (bf16). If raw, 16-bit elements end with a byte of 0 (fp16) or 1 (bf16).
 * </pre>
 */
final class ElementwiseCodec extends StatefulCodec {
  private final CodecSpec spec;
  private final int fingerprint;
  private final StatelessCodec codec;
  private final Range compressed;
  private final Range dense;
  private final Range statistics;
  private final List<Range> ranges;
  private final PartView uncompressed;
  private final PartView frozen;

  /** The residuals of the compressed parts, or null if feedback is off. */
  private final @Nullable RangeResiduals residuals;

  private PagedFrame frame = new PagedFrame();
  private Tensor scratch = SegmentedTensor.zeros(0);

  /** Parts that use the same codec, viewed end to end, and their division into chunks. */
  private static final class Range {
    final PartView parts;
    final StatelessCodec codec;
    final ChunkLayout chunkLayout;

    // Building a view takes time for each part, so these two are kept for the step.
    @Nullable Tensor input;
    @Nullable Tensor output;

    Range(PartView parts, StatelessCodec codec, int worldSize) {
      this.parts = parts;
      this.codec = codec;
      long bytes = codec.maxBytes(parts.length(), DataType.FLOAT32);
      chunkLayout = ChunkLayout.of(parts.length(), codec.blockLength(), bytes, worldSize);
    }
  }

  ElementwiseCodec(ElementwiseSpec spec, Layout layout, KernelChoice choice, int worldSize) {
    super(spec, layout, choice);
    this.spec = spec;
    codec = spec.statelessCodec(kernels);
    fingerprint = CodecFrameHeader.fingerprint(spec.text(), layout);
    // The codec none sends the compressed parts as dense ones.
    PartView encoded =
        spec.isUncompressed() ? PartView.of(layout) : PartView.of(layout, COMPRESSED);
    Layout.Kind alsoDense = spec.isUncompressed() ? COMPRESSED : DENSE;
    RawCodec raw = new RawCodec(kernels);
    compressed = new Range(encoded, codec, worldSize);
    dense = new Range(PartView.of(layout, alsoDense, DENSE), raw, worldSize);
    statistics = new Range(PartView.of(layout, STATISTIC), raw, worldSize);
    ranges = List.of(compressed, dense, statistics);
    uncompressed = PartView.of(layout, alsoDense, DENSE, STATISTIC);
    frozen = PartView.of(layout, FROZEN);
    OwnerSlicing slicing = new OwnerSlicing.Contiguous(compressed.chunkLayout.bounds());
    residuals = spec.feedback() ? feedback.addRange(encoded, false, slicing) : null;
    for (Range range : ranges) {
      for (int index = 0; index < range.chunkLayout.count(); index++) {
        chunks.add(new Chunk(range, index));
      }
    }
    keepState(new CodecCheckpointHeader(spec, layout));
    if (!codec.isLossless()) {
      keepState(stepCount);
    }
    keepState(feedback);
  }

  /**
   * Throws if a gradient is not finite or could overflow. Otherwise reserves room for it in the
   * residual, so it must be the next one encoded. A stateless codec never drops more than the
   * largest magnitude in its input.
   *
   * @param limit the largest magnitude allowed in the compressed parts
   */
  private void checkAndReserve(Tensor tensor, float scale, float limit) {
    kernels.useDeviceOf(tensor);
    float lossy = kernels.maxMagnitude(compressed.parts.view(tensor));
    float largest = Math.max(lossy, kernels.maxMagnitude(dense.parts.view(tensor)));
    GradientChecks.requireFinite(
        Math.max(largest, kernels.maxMagnitude(statistics.parts.view(tensor))));
    if (!Float.isFinite(scale * largest)) {
      throw GradientChecks.overflow(largest);
    } else if (Math.abs(scale) * lossy > limit) {
      throw GradientChecks.outOfRange(Math.abs(scale) * lossy, spec.name(), limit);
    } else if (residuals != null && !residuals.own().tryReserve(Math.abs(scale) * lossy)) {
      throw GradientChecks.overflow(largest);
    }
  }

  @Override
  public void checkGradient(Tensor gradient, StepParams params) {
    checkTensor(gradient);
    checkAndReserve(gradient, params.scale(), codec.maxMagnitude());
  }

  @Override
  public long estimatedBytes(long step, DataType type) {
    return ranges.stream()
        .filter(range -> range.parts.length() > 0)
        .mapToLong(range -> range.codec.maxBytes(range.parts.length(), type))
        .sum();
  }

  @Override
  public @Nullable Frame begin(Tensor gradient, StepParams params) {
    checkGradient(gradient, params);
    ranges.forEach(range -> range.input = range.parts.view(gradient));
    begun = params;
    return null;
  }

  @Override
  public void beginAttempt(long step, int rank, Tensor result) {
    super.beginAttempt(step, rank, result);
    ranges.forEach(range -> range.output = null);
    chunks.forEach(chunk -> ((Chunk) chunk).mergeCount = 0);
  }

  @Override
  public void commit() {
    super.commit();
    for (Range range : ranges) {
      range.input = null;
      range.output = null;
    }
  }

  private final class Chunk implements CodecChunk {
    private final int number = chunks.size();
    private final Range range;
    private final int index;
    private final long length;

    /** How many times this attempt has merged the chunk. */
    private int mergeCount;

    Chunk(Range range, int index) {
      this.range = range;
      this.index = index;
      length = range.chunkLayout.length(index);
    }

    private Tensor slice(Tensor wholeRange) {
      return range.chunkLayout.slice(wholeRange, index);
    }

    /** A seed for stochastic rounding that differs between any two encodings in a job. */
    private long seed(long step, int rank, int merge) {
      return SplitMixRandom.at(SplitMixRandom.at(SplitMixRandom.at(step, rank), number), merge);
    }

    @Override
    public boolean isStatistic() {
      return range.equals(statistics);
    }

    @Override
    public long maxBytes(long step) {
      return range.codec.maxBytes(length, DataType.FLOAT32);
    }

    @Override
    public void encode(PagedFrame out) {
      StepParams params = requireBegun();
      Tensor input = slice(requireNonNull(range.input));
      Tensor residual =
          residuals != null && range.equals(compressed) ? slice(residuals.own().residual()) : null;
      float scale = isStatistic() ? 1 : params.scale();
      range.codec.encode(input, scale, residual, seed(params.step(), params.rank(), 0), out);
    }

    @Override
    public void merge(
        List<? extends Frame> addends,
        SumCoefficients coefficients,
        float mergeWeight,
        PagedFrame out) {
      scratch = kernels.ensureLength(length, range.codec.blockLength(), scratch);
      Tensor merged = scratch.slice(0, length);
      range.codec.sum(range.codec.validateAll(addends, length, true), coefficients, merged);
      Tensor dropped =
          residuals != null && range.equals(compressed)
              ? beginMerge(residuals.owner(), mergeWeight, kernels.maxMagnitude(merged))
              : null;
      mergeCount++;
      long seed = seed(attempt().step(), attempt().rank(), mergeCount);
      range.codec.encode(merged, 1, dropped, seed, out);
      if (dropped != null) {
        kernels.sum(List.of(dropped), SumCoefficients.times(mergeWeight), dropped);
      }
    }

    /**
     * Returns the owner residual divided by {@code mergeWeight}, for the encoding to update.
     * Returns null if error feedback could overflow, and the merge then goes without it.
     *
     * @param magnitude the largest magnitude in the merged sum
     */
    private @Nullable Tensor beginMerge(OwnerResidual owner, float mergeWeight, float magnitude) {
      Tensor error = owner.error(index);
      float peak = error == null ? 0 : kernels.maxMagnitude(error);
      if (!(mergeWeight > 0 && Float.isFinite((peak / mergeWeight + magnitude) * mergeWeight))) {
        return null;
      }
      Tensor dropped = owner.beginMerge(index);
      if (error == null) {
        kernels.clear(dropped);
      } else {
        kernels.sum(List.of(error), SumCoefficients.sum(1, mergeWeight), dropped);
      }
      return dropped;
    }

    @Override
    public void decodeAndSum(List<? extends Frame> addends, SumCoefficients coefficients) {
      if (range.output == null) {
        range.output = range.parts.view(attempt().result());
      }
      Tensor out = slice(range.output);
      range.codec.sum(range.codec.validateAll(addends, length, true), coefficients, out);
    }
  }

  @Override
  public Frame compress(Tensor tensor, long step, float scale, int members) {
    checkTensor(tensor);
    if (keepsResidual()) {
      // No limit: the gradient cannot be left out here, and the residual keeps any excess.
      checkAndReserve(tensor, scale, Float.MAX_VALUE);
    }
    DataType type = scale == 1 ? tensor.dataType() : DataType.FLOAT32;
    long encodedOffset = encodedOffset(type);
    frame.resize(encodedOffset + codec.maxBytes(compressed.parts.length(), type));
    new CodecFrameHeader(type, 1).write(frame, fingerprint);
    Tensor whole = frame.asTensor(CodecFrameHeader.BYTES, uncompressed.length(), type);
    kernels.copy(uncompressed.view(tensor), whole);
    if (scale != 1) {
      uncompressed.forEach(
          (part, at) -> {
            if (part.kind() != STATISTIC) {
              Tensor sent = whole.slice(at, part.length());
              kernels.sum(List.of(sent), SumCoefficients.times(scale), sent);
            }
          });
    }
    frame.write(encodedOffset - padding(type), ByteBuffer.allocate(padding(type)));
    Tensor residual = residuals == null ? null : residuals.own().residual();
    Tensor input = compressed.parts.view(tensor);
    frame.truncate(encodedOffset + codec.write(input, scale, residual, step, frame, encodedOffset));
    return frame;
  }

  private long encodedOffset(DataType type) {
    return CodecFrameHeader.BYTES + uncompressed.length() * type.bytes() + padding(type);
  }

  private int padding(DataType type) {
    return compressed.parts.length() == 0
        ? 0
        : (int) (uncompressed.length() * type.bytes() % Float.BYTES);
  }

  @Override
  public long maxFrameBytes(long step) {
    return encodedOffset(DataType.FLOAT32)
        + codec.maxBytes(compressed.parts.length(), DataType.FLOAT32);
  }

  @Override
  public boolean keepsResidual() {
    return residuals != null;
  }

  /** The two sections of a validated frame. */
  private record Sections(Tensor uncompressed, FrameSlice encoded) {}

  private Sections parseFrame(Frame from) {
    PagedFrame source = PagedFrame.cast(from);
    CodecFrameHeader header = CodecFrameHeader.read(source, fingerprint);
    long encodedOffset = encodedOffset(header.type());
    if (header.density() != 1) {
      throw new CorruptFrameException("the frame's header does not fit " + spec.text());
    }
    if (compressed.parts.length() == 0
        ? source.size() != encodedOffset
        : source.size() < encodedOffset) {
      throw new CorruptFrameException(
          "the frame has " + source.size() + " bytes where its layout needs " + encodedOffset);
    }
    FrameSlice encoded = new FrameSlice(source, encodedOffset, source.size() - encodedOffset);
    codec.validate(encoded, compressed.parts.length(), keepsResidual());
    return new Sections(
        source.asTensor(CodecFrameHeader.BYTES, uncompressed.length(), header.type()), encoded);
  }

  @Override
  public void decompress(Frame from, Tensor tensor) {
    checkOutput(tensor);
    Sections sections = parseFrame(from);
    codec.read(sections.encoded, compressed.parts.view(tensor));
    kernels.copy(sections.uncompressed, uncompressed.view(tensor));
    kernels.clear(frozen.view(tensor));
  }

  @Override
  public void decodeAndSum(List<? extends Frame> frames, SumCoefficients coefficients, Tensor out) {
    checkOutput(out);
    List<Sections> addends = new ArrayList<>();
    CorruptAddendException.checkEach(frames, (frame, addend) -> addends.add(parseFrame(frame)));
    if (addends.isEmpty()) {
      kernels.clear(out);
      return;
    }
    codec.sum(
        addends.stream().map(Sections::encoded).toList(), coefficients, compressed.parts.view(out));
    List<Tensor> raw = addends.stream().map(Sections::uncompressed).toList();
    kernels.sum(raw, coefficients, uncompressed.view(out));
    uncompressed.forEach(
        (part, at) -> {
          if (part.kind() == STATISTIC) {
            List<Tensor> values = raw.stream().map(all -> all.slice(at, part.length())).toList();
            kernels.sum(
                values, SumCoefficients.mean(raw.size()), out.slice(part.offset(), part.length()));
          }
        });
    kernels.clear(frozen.view(out));
  }

  @Override
  public void close() {
    frame = new PagedFrame();
    scratch = SegmentedTensor.zeros(0);
    super.close();
  }
}
