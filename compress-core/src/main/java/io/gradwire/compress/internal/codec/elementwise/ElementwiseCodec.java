package io.gradwire.compress.internal.codec.elementwise;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.ChunkedStep;
import io.gradwire.compress.internal.codec.CodecIdentity;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.codec.GradientChecks;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.codec.StatelessCodec;
import io.gradwire.compress.internal.codec.state.RangeResiduals;
import io.gradwire.compress.internal.frame.FrameHeader;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.function.ObjLongConsumer;
import org.jspecify.annotations.Nullable;

/**
 * Builds a stateful codec, with optional error feedback, on a {@link StatelessCodec}: {@code none},
 * {@code lz4} or a quantizer. A frame holds a header, the uncompressed parts in the header's type,
 * and then, aligned to 4 bytes, the compressed parts as one encoded range.
 */
final class ElementwiseCodec extends StatefulCodec {
  private final CodecSpec spec;
  private final int fingerprint;
  private final StatelessCodec codec;
  private final PartView compressed;
  private final PartView dense;
  private final PartView statistics;
  private final PartView uncompressed;
  private final PartView frozen;

  /** The residuals of the compressed parts, or null if feedback is off. */
  private final @Nullable RangeResiduals residuals;

  private PagedFrame frame = new PagedFrame();

  /** Takes ownership of the kernels, which the stateless codec also uses. */
  ElementwiseCodec(
      CodecSpec spec, Layout layout, Kernels kernels, StatelessCodec codec, boolean withFeedback) {
    super(spec, layout, kernels);
    this.spec = spec;
    this.codec = codec;
    fingerprint = FrameHeader.fingerprint(spec.text(), layout);
    Layout.Kind whole = codec instanceof RawCodec ? Layout.Kind.COMPRESSED : Layout.Kind.DENSE;
    compressed =
        codec instanceof RawCodec
            ? PartView.of(layout)
            : PartView.of(layout, Layout.Kind.COMPRESSED);
    dense = PartView.of(layout, whole, Layout.Kind.DENSE);
    statistics = PartView.of(layout, Layout.Kind.STATISTIC);
    uncompressed = PartView.of(layout, whole, Layout.Kind.DENSE, Layout.Kind.STATISTIC);
    frozen = PartView.of(layout, Layout.Kind.FROZEN);
    residuals = withFeedback ? feedback.addRange(compressed.parts(), false) : null;
    keepState(new CodecIdentity(spec, layout));
    if (!codec.isLossless()) {
      keepState(stepCount());
    }
    keepState(feedback);
  }

  @Override
  protected ChunkedStep createChunkedStep(int worldSize) {
    RawCodec raw = new RawCodec(kernels);
    ElementwiseStep.Range lossy = ElementwiseStep.Range.of(compressed, codec, worldSize);
    if (residuals != null) {
      residuals.owner().useContiguousSlices(lossy.chunkLayout().bounds());
    }
    return new ElementwiseStep(
        this,
        kernels,
        spec.routing(),
        residuals,
        List.of(
            lossy,
            ElementwiseStep.Range.of(dense, raw, worldSize),
            ElementwiseStep.Range.of(statistics, raw, worldSize)));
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
    float lossy = kernels.maxMagnitude(compressed.view(tensor));
    float largest = Math.max(lossy, kernels.maxMagnitude(dense.view(tensor)));
    GradientChecks.requireFinite(Math.max(largest, kernels.maxMagnitude(statistics.view(tensor))));
    if (!Float.isFinite(scale * largest)) {
      throw GradientChecks.overflow(largest);
    } else if (Math.abs(scale) * lossy > limit) {
      throw GradientChecks.outOfRange(Math.abs(scale) * lossy, spec.name(), limit);
    } else if (residuals != null && !residuals.own().tryReserve(Math.abs(scale) * lossy)) {
      throw GradientChecks.overflow(largest);
    }
  }

  @Override
  public void checkGradient(Tensor gradient, ChunkedStep.StepParams params) {
    checkTensor(gradient);
    checkAndReserve(gradient, params.scale(), codec.maxMagnitude());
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
    frame.resize(encodedOffset + codec.maxBytes(compressed.length(), type));
    new FrameHeader(type, 1).write(frame, fingerprint);
    Tensor whole = frame.asTensor(FrameHeader.BYTES, uncompressed.length(), type);
    kernels.copy(uncompressed.view(tensor), whole);
    if (scale != 1) {
      forEachUncompressed(
          false,
          (part, at) -> {
            Tensor sent = whole.slice(at, part.length());
            kernels.sum(List.of(sent), SumCoefficients.times(scale), sent);
          });
    }
    frame.write(encodedOffset - padding(type), ByteBuffer.allocate(padding(type)));
    Tensor residual = residuals == null ? null : residuals.own().residual();
    frame.truncate(
        encodedOffset
            + codec.write(compressed.view(tensor), scale, residual, step, frame, encodedOffset));
    return frame;
  }

  /**
   * Visits either the statistics or the other uncompressed parts, each with its offset among all
   * uncompressed parts.
   */
  private void forEachUncompressed(boolean statistic, ObjLongConsumer<Layout.Part> action) {
    long at = 0;
    for (Layout.Part part : uncompressed.parts()) {
      if ((part.kind() == Layout.Kind.STATISTIC) == statistic) {
        action.accept(part, at);
      }
      at += part.length();
    }
  }

  private long encodedOffset(DataType type) {
    return FrameHeader.BYTES + uncompressed.length() * type.bytes() + padding(type);
  }

  private int padding(DataType type) {
    return compressed.length() == 0
        ? 0
        : (int) (uncompressed.length() * type.bytes() % Float.BYTES);
  }

  @Override
  public long maxFrameBytes(long step) {
    return encodedOffset(DataType.FLOAT32) + codec.maxBytes(compressed.length(), DataType.FLOAT32);
  }

  @Override
  public boolean keepsResidual() {
    return residuals != null;
  }

  /** The two sections of a validated frame. */
  private record Sections(Tensor uncompressed, FrameSlice encoded) {}

  private Sections parseFrame(Frame from) {
    PagedFrame source = PagedFrame.cast(from);
    FrameHeader header = FrameHeader.read(source, fingerprint);
    long encodedOffset = encodedOffset(header.type());
    if (header.density() != 1) {
      throw new CorruptFrameException("the frame's header does not fit " + spec.text());
    }
    if (compressed.length() == 0 ? source.size() != encodedOffset : source.size() < encodedOffset) {
      throw new CorruptFrameException(
          String.format(
              Locale.ROOT,
              "the frame has %d bytes where its layout needs %d",
              source.size(),
              encodedOffset));
    }
    FrameSlice encoded = new FrameSlice(source, encodedOffset, source.size() - encodedOffset);
    codec.validate(encoded, compressed.length(), keepsResidual());
    return new Sections(
        source.asTensor(FrameHeader.BYTES, uncompressed.length(), header.type()), encoded);
  }

  @Override
  public void decompress(Frame from, Tensor tensor) {
    checkTensor(tensor);
    SegmentedTensor.requireWritable(tensor);
    Sections sections = parseFrame(from);
    codec.read(sections.encoded, compressed.view(tensor));
    kernels.copy(sections.uncompressed, uncompressed.view(tensor));
    kernels.clear(frozen.view(tensor));
  }

  @Override
  public void decodeAndSum(List<? extends Frame> frames, SumCoefficients coefficients, Tensor out) {
    checkTensor(out);
    SegmentedTensor.requireWritable(out);
    List<Sections> addends = new ArrayList<>();
    CorruptAddendException.checkEach(frames, (frame, addend) -> addends.add(parseFrame(frame)));
    if (addends.isEmpty()) {
      kernels.clear(out);
      return;
    }
    codec.sum(addends.stream().map(Sections::encoded).toList(), coefficients, compressed.view(out));
    kernels.sum(
        addends.stream().map(Sections::uncompressed).toList(),
        coefficients,
        uncompressed.view(out));
    forEachUncompressed(
        true,
        (part, at) ->
            kernels.sum(
                addends.stream()
                    .map(addend -> addend.uncompressed.slice(at, part.length()))
                    .toList(),
                SumCoefficients.mean(addends.size()),
                out.slice(part.offset(), part.length())));
    kernels.clear(frozen.view(out));
  }

  @Override
  public void close() {
    frame = new PagedFrame();
    super.close();
  }
}
