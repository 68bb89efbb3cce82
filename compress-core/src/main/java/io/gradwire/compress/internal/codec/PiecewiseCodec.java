package io.gradwire.compress.internal.codec;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.frame.FrameHeader;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.frame.Span;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.function.ObjLongConsumer;

/** Builds a compressor, with optional error feedback, on a {@link RunCodec}: {@code none}, {@code lz4} or a quantizer. A frame holds a header, the uncompressed parts in the header's type, and then, aligned to 4 bytes, the compressed parts as one encoded range. */
final class PiecewiseCodec implements FrameCodec {

  private final CodecSpec spec;
  private final Layout layout;
  private final CodecIdentity identity;
  private final int fingerprint;
  private final Kernels kernels;
  private final Runs runs;
  private final PartView coded;
  private final PartView dense;
  private final PartView statistics;
  private final PartView exact;
  private final PartView frozen;
  private Feedback feedback;
  private PagedFrame frame = new PagedFrame();
  private long steps;
  private boolean closed;

  /** Takes ownership of the kernels, which the stateless codec also uses. */
  PiecewiseCodec(CodecSpec spec, Layout layout, Kernels kernels, Runs runs, boolean withFeedback) {
    this.spec = spec;
    this.layout = layout;
    this.kernels = kernels;
    this.runs = runs;
    identity = new CodecIdentity(spec, layout);
    fingerprint = FrameHeader.fingerprint(spec.text(), layout);
    Layout.Kind whole = runs instanceof RawRuns ? Layout.Kind.COMPRESSED : Layout.Kind.DENSE;
    coded =
        runs instanceof RawRuns ? PartView.of(layout) : PartView.of(layout, Layout.Kind.COMPRESSED);
    dense = PartView.of(layout, whole, Layout.Kind.DENSE);
    statistics = PartView.of(layout, Layout.Kind.STATISTIC);
    exact = PartView.of(layout, whole, Layout.Kind.DENSE, Layout.Kind.STATISTIC);
    frozen = PartView.of(layout, Layout.Kind.FROZEN);
    feedback = new Feedback(kernels, coded, withFeedback);
  }

  @Override
  public Pieces pieces(int worldSize) {
    requireOpen();
    RawRuns raw = new RawRuns(kernels);
    RunPieces.Range lossy = RunPieces.Range.of(coded, runs, worldSize);
    feedback.carry().cut(lossy.grid());
    return new RunPieces(
        this,
        kernels,
        spec.routing(),
        lossy,
        RunPieces.Range.of(dense, raw, worldSize),
        RunPieces.Range.of(statistics, raw, worldSize));
  }

  /** The current state. A reset or a restore replaces this object. */
  Feedback feedback() {
    return feedback;
  }

  /**
   * Throws if a gradient is not finite or could overflow. Otherwise reserves room for it in the residual, so it must be the next one encoded.
   *
   * @param limit the largest magnitude allowed in the compressed parts
   */
  private void admit(Tensor tensor, float scale, float limit) {
    kernels.follow(tensor);
    float lossy = kernels.maxMagnitude(coded.in(tensor));
    float largest = Math.max(lossy, kernels.maxMagnitude(dense.in(tensor)));
    Refusals.requireFinite(Math.max(largest, kernels.maxMagnitude(statistics.in(tensor))));
    if (!Float.isFinite(scale * largest)) {
      throw Refusals.overflow(largest);
    } else if (Math.abs(scale) * lossy > limit) {
      throw Refusals.outOfRange(Math.abs(scale) * lossy, spec.name(), limit);
    } else if (!feedback.admit(Math.abs(scale) * lossy)) {
      throw Refusals.overflow(largest);
    }
  }

  @Override
  public void requireRoom(Tensor gradient, Pieces.Turn turn) {
    check(gradient);
    admit(gradient, turn.scale(), runs.largest());
  }

  @Override
  public Frame compress(Tensor tensor) {
    Frame result = compress(tensor, steps, 1, 1);
    steps++;
    return result;
  }

  @Override
  public Frame compress(Tensor tensor, long step, float scale, int members) {
    check(tensor);
    if (feedback.isOn()) {
      // No limit: the gradient cannot be left out here, and the residual keeps any excess.
      admit(tensor, scale, Float.MAX_VALUE);
    }
    DataType type = scale == 1 ? tensor.dataType() : DataType.FLOAT32;
    long runAt = runAt(type);
    frame.resize(runAt + runs.maxBytes(coded.length(), type));
    new FrameHeader(type, 1).write(frame, fingerprint);
    Tensor whole = frame.asTensor(FrameHeader.BYTES, exact.length(), type);
    kernels.copy(exact.in(tensor), whole);
    if (scale != 1) {
      eachExact(
          false,
          (part, at) -> {
            Tensor sent = whole.slice(at, part.length());
            kernels.sum(List.of(sent), Weights.times(scale), sent);
          });
    }
    frame.write(runAt - padding(type), ByteBuffer.allocate(padding(type)));
    Tensor residual = feedback.isOn() ? feedback.residual().residual() : null;
    frame.truncate(runAt + runs.write(coded.in(tensor), scale, residual, step, frame, runAt));
    return frame;
  }

  /** Visits either the statistics or the other uncompressed parts, each with its offset among all uncompressed parts. */
  private void eachExact(boolean statistic, ObjLongConsumer<Layout.Part> action) {
    long at = 0;
    for (Layout.Part part : exact.parts()) {
      if ((part.kind() == Layout.Kind.STATISTIC) == statistic) {
        action.accept(part, at);
      }
      at += part.length();
    }
  }

  private long runAt(DataType type) {
    return FrameHeader.BYTES + exact.length() * type.bytes() + padding(type);
  }

  private int padding(DataType type) {
    return coded.length() == 0 ? 0 : (int) (exact.length() * type.bytes() % Float.BYTES);
  }

  @Override
  public long maxFrameBytes(long step) {
    return runAt(DataType.FLOAT32) + runs.maxBytes(coded.length(), DataType.FLOAT32);
  }

  @Override
  public boolean carriesOver() {
    return feedback.isOn();
  }

  /** The two sections of a validated frame. */
  private record Sections(Tensor exact, Span run) {}

  private Sections open(Frame from) {
    PagedFrame source = PagedFrame.cast(from);
    FrameHeader header = FrameHeader.read(source, fingerprint);
    long runAt = runAt(header.type());
    if (header.density() != 1) {
      throw new CorruptFrameException("the frame's header does not fit " + spec.text());
    }
    if (coded.length() == 0 ? source.size() != runAt : source.size() < runAt) {
      throw new CorruptFrameException(
          String.format(
              Locale.ROOT,
              "the frame has %d bytes where its layout needs %d",
              source.size(),
              runAt));
    }
    Span run = new Span(source, runAt, source.size() - runAt);
    runs.check(run, coded.length(), feedback.isOn());
    return new Sections(source.asTensor(FrameHeader.BYTES, exact.length(), header.type()), run);
  }

  @Override
  public void decompress(Frame from, Tensor tensor) {
    check(tensor);
    SegmentedTensor.requireWritable(tensor);
    Sections sections = open(from);
    runs.read(sections.run, coded.in(tensor));
    kernels.copy(sections.exact, exact.in(tensor));
    kernels.clear(frozen.in(tensor));
  }

  @Override
  public void decodeAndSum(List<? extends Frame> frames, Weights weights, Tensor out) {
    check(out);
    SegmentedTensor.requireWritable(out);
    List<Sections> terms = new ArrayList<>();
    CorruptTermException.checkEach(frames, (frame, term) -> terms.add(open(frame)));
    if (terms.isEmpty()) {
      kernels.clear(out);
      return;
    }
    runs.sum(terms.stream().map(Sections::run).toList(), weights, coded.in(out));
    kernels.sum(terms.stream().map(Sections::exact).toList(), weights, exact.in(out));
    eachExact(
        true,
        (part, at) ->
            kernels.sum(
                terms.stream().map(term -> term.exact.slice(at, part.length())).toList(),
                Weights.mean(terms.size()),
                out.slice(part.offset(), part.length())));
    kernels.clear(frozen.in(out));
  }

  @Override
  public void save(Path file) {
    Contents out = new Contents(CodecIdentity.KIND);
    save(out);
    out.save(file);
  }

  @Override
  public void save(Contents out) {
    requireOpen();
    identity.save(out);
    if (!runs.isLossless()) {
      out.put(Refusals.STEPS, steps);
    }
    feedback.save(out);
  }

  @Override
  public double residualSquares() {
    return feedback.squares();
  }

  @Override
  public long maxStateBytes() {
    long count = runs.isLossless() ? 0 : Contents.entryBytes(Refusals.STEPS, Long.BYTES);
    return identity.bytes() + count + feedback.maxBytes();
  }

  @Override
  public Runnable keepState() {
    requireOpen();
    Feedback old = feedback;
    long oldSteps = steps;
    return () -> {
      feedback = old;
      steps = oldSteps;
    };
  }

  @Override
  public void reset() {
    requireOpen();
    feedback = feedback.fresh();
    steps = 0;
  }

  @Override
  public void requireFit(Checkpoint in, float scale) {
    examine(in, scale);
  }

  @Override
  public void absorb(Checkpoint in, float scale) {

    feedback.absorb(examine(in, scale), scale);
    steps = Math.max(steps, stepsIn(in));
  }

  private long stepsIn(Checkpoint in) {
    return runs.isLossless() ? 0 : Refusals.stepsIn(in);
  }

  private SavedResiduals examine(Checkpoint in, float scale) {
    requireOpen();
    Refusals.requireFiniteScale(scale);
    identity.requireFit(in);
    stepsIn(in);
    SavedResiduals saved = new SavedResiduals(in, kernels, layout);
    if (!feedback.canAbsorb(saved, scale)) {
      throw Refusals.overflow(in);
    }
    saved.requireAllMeasured();
    return saved;
  }

  void check(Tensor tensor) {
    requireOpen();
    PartView.requireFit(layout, tensor);
  }

  private void requireOpen() {
    Refusals.requireOpen(closed);
  }

  @Override
  public void close() {
    closed = true;
    feedback = feedback.fresh();
    frame = new PagedFrame();
    kernels.close();
  }
}
