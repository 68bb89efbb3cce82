package io.gradwire.compress.internal.codec;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.frame.FrameHeader;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.function.ObjLongConsumer;

/**
 * Builds a compressor, with optional error feedback, on a {@link StatelessCodec}: {@code none},
 * {@code lz4} or a quantizer. A frame holds a header, the uncompressed parts in the header's type,
 * and then, aligned to 4 bytes, the compressed parts as one encoded range.
 */
final class ElementwiseCompressor implements FrameCodec {

  private final CodecSpec spec;
  private final Layout layout;
  private final CodecIdentity identity;
  private final int fingerprint;
  private final Kernels kernels;
  private final AbstractStatelessCodec codec;
  private final PartView compressed;
  private final PartView dense;
  private final PartView statistics;
  private final PartView uncompressed;
  private final PartView frozen;
  private ErrorFeedback feedback;
  private PagedFrame frame = new PagedFrame();
  private long steps;
  private boolean closed;

  /** Takes ownership of the kernels, which the stateless codec also uses. */
  ElementwiseCompressor(
      CodecSpec spec,
      Layout layout,
      Kernels kernels,
      AbstractStatelessCodec codec,
      boolean withFeedback) {
    this.spec = spec;
    this.layout = layout;
    this.kernels = kernels;
    this.codec = codec;
    identity = new CodecIdentity(spec, layout);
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
    feedback = new ErrorFeedback(kernels, compressed, withFeedback);
  }

  @Override
  public ChunkedStep splitIntoChunks(int worldSize) {
    requireOpen();
    RawCodec raw = new RawCodec(kernels);
    ElementwiseStep.Range lossy = ElementwiseStep.Range.of(compressed, codec, worldSize);
    feedback.ownerResidual().setChunkLayout(lossy.chunkLayout());
    return new ElementwiseStep(
        this,
        kernels,
        spec.routing(),
        lossy,
        ElementwiseStep.Range.of(dense, raw, worldSize),
        ElementwiseStep.Range.of(statistics, raw, worldSize));
  }

  /** The current state. A reset or a restore replaces this object. */
  ErrorFeedback feedback() {
    return feedback;
  }

  /**
   * Throws if a gradient is not finite or could overflow. Otherwise reserves room for it in the
   * residual, so it must be the next one encoded.
   *
   * @param limit the largest magnitude allowed in the compressed parts
   */
  private void checkAndReserve(Tensor tensor, float scale, float limit) {
    kernels.useDeviceOf(tensor);
    float lossy = kernels.maxMagnitude(compressed.view(tensor));
    float largest = Math.max(lossy, kernels.maxMagnitude(dense.view(tensor)));
    CodecChecks.requireFinite(Math.max(largest, kernels.maxMagnitude(statistics.view(tensor))));
    if (!Float.isFinite(scale * largest)) {
      throw CodecChecks.overflow(largest);
    } else if (Math.abs(scale) * lossy > limit) {
      throw CodecChecks.outOfRange(Math.abs(scale) * lossy, spec.name(), limit);
    } else if (!feedback.tryReserve(Math.abs(scale) * lossy)) {
      throw CodecChecks.overflow(largest);
    }
  }

  @Override
  public void checkGradient(Tensor gradient, ChunkedStep.StepParams params) {
    checkTensor(gradient);
    checkAndReserve(gradient, params.scale(), codec.maxMagnitude());
  }

  @Override
  public Frame compress(Tensor tensor) {
    Frame result = compress(tensor, steps, 1, 1);
    steps++;
    return result;
  }

  @Override
  public Frame compress(Tensor tensor, long step, float scale, int members) {
    checkTensor(tensor);
    if (feedback.isEnabled()) {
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
    Tensor residual = feedback.isEnabled() ? feedback.residual().residual() : null;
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
    return feedback.isEnabled();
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
    codec.validate(encoded, compressed.length(), feedback.isEnabled());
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
  public void save(Path file) {
    CheckpointWriter out = new CheckpointWriter(CodecIdentity.KIND);
    save(out);
    out.save(file);
  }

  @Override
  public void save(CheckpointWriter out) {
    requireOpen();
    identity.save(out);
    if (!codec.isLossless()) {
      out.put(CodecChecks.STEPS_ENTRY, steps);
    }
    feedback.save(out);
  }

  @Override
  public double residualSumOfSquares() {
    return feedback.sumOfSquares();
  }

  @Override
  public long maxStateBytes() {
    long count =
        codec.isLossless() ? 0 : CheckpointWriter.entryBytes(CodecChecks.STEPS_ENTRY, Long.BYTES);
    return identity.bytes() + count + feedback.maxBytes();
  }

  @Override
  public Runnable captureState() {
    requireOpen();
    ErrorFeedback old = feedback;
    long oldSteps = steps;
    return () -> {
      feedback = old;
      steps = oldSteps;
    };
  }

  @Override
  public void reset() {
    requireOpen();
    feedback = feedback.emptyCopy();
    steps = 0;
  }

  @Override
  public void requireCompatible(CheckpointEntryReader in, float scale) {
    validate(in, scale);
  }

  @Override
  public void absorb(CheckpointEntryReader in, float scale) {

    feedback.absorb(validate(in, scale), scale);
    steps = Math.max(steps, savedSteps(in));
  }

  private long savedSteps(CheckpointEntryReader in) {
    return codec.isLossless() ? 0 : CodecChecks.savedSteps(in);
  }

  private SavedResiduals validate(CheckpointEntryReader in, float scale) {
    requireOpen();
    CodecChecks.requireFiniteScale(scale);
    identity.requireCompatible(in);
    savedSteps(in);
    SavedResiduals saved = new SavedResiduals(in, kernels, layout);
    if (!feedback.canAbsorb(saved, scale)) {
      throw CodecChecks.overflow(in);
    }
    saved.requireAllMeasured();
    return saved;
  }

  void checkTensor(Tensor tensor) {
    requireOpen();
    PartView.requireLength(layout, tensor);
  }

  private void requireOpen() {
    CodecChecks.requireOpen(closed);
  }

  @Override
  public void close() {
    closed = true;
    feedback = feedback.emptyCopy();
    frame = new PagedFrame();
    kernels.close();
  }
}
