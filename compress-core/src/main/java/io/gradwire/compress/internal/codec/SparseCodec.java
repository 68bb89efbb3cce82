package io.gradwire.compress.internal.codec;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.frame.BitReader;
import io.gradwire.compress.internal.frame.BitWriter;
import io.gradwire.compress.internal.frame.FrameHeader;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.frame.Section;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Recurrence;
import io.gradwire.compress.internal.kernel.Selection;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.compress.internal.tensor.HalfFloats;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.math.BigDecimal;
import java.math.RoundingMode;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Deep Gradient Compression (Lin et al., 2018), and top-k with error feedback.
 *
 * <p>A step reads the gradient twice: once to check it, and once in the pass that updates u and v
 * and collects the candidates. All the rest is O(k).
 */
final class SparseCodec implements FrameCodec {
  /** The largest fp16 that rounding to bf16 leaves as it is. */
  private static final float LARGEST_IN_BOTH_HALVES = 65_280;

  private static final String STEPS = "codec/steps";

  /** Leaves a restored count room to grow without wrapping. */
  private static final long MAX_STEPS = Long.MAX_VALUE / 2;

  private final SparseSpec spec;
  private final float momentum;
  private final Layout layout;
  private final CodecIdentity identity;
  private final int fingerprint;
  private final Kernels kernels;
  private final PartView gradients;
  private final PartView frozen;
  private final List<Range> ranges = new ArrayList<>();
  private PagedFrame frame = new PagedFrame();
  private long steps;
  private boolean closed;

  /** Parts that select together, and make one section of the frame. */
  private final class Range {
    final PartView parts;
    final Layout.Kind kind;
    final Section section;
    final Selection selected = new Selection();
    final List<Selection> decoded = new ArrayList<>();
    @Nullable Residual residual;
    float magnitude;

    Range(PartView parts, Layout.Kind kind) {
      this.parts = parts;
      this.kind = kind;
      section = new Section(parts.length(), isCompressed() ? spec.bits() : Float.SIZE);
    }

    boolean isCompressed() {
      return kind == Layout.Kind.COMPRESSED;
    }

    boolean hasMomentum() {
      return momentum > 0 && kind != Layout.Kind.STATISTIC;
    }

    /** Made on first use, so that a compressor which only decodes holds no state. */
    Residual residual() {
      if (residual == null) {
        residual = new Residual(kernels, parts.length(), hasMomentum());
      }
      return residual;
    }

    /** The product is decimal, so that 7% of 100 is 7 and not 8. */
    long count(double density) {
      return BigDecimal.valueOf(isCompressed() ? density : 1)
          .multiply(BigDecimal.valueOf(parts.length()))
          .setScale(0, RoundingMode.CEILING)
          .longValueExact();
    }

    Recurrence recurrence(float scale) {
      return kind == Layout.Kind.STATISTIC
          ? new Recurrence(1, 0, false)
          : new Recurrence(scale, momentum, Boolean.TRUE.equals(spec.nesterov()));
    }
  }

  SparseCodec(SparseSpec spec, float momentum, Layout layout, KernelChoice choice) {
    this.spec = spec;
    this.momentum = momentum;
    this.layout = layout;
    identity = new CodecIdentity(spec, layout);
    fingerprint = FrameHeader.fingerprint(spec.text(), layout);
    gradients = PartView.of(layout, Layout.Kind.COMPRESSED, Layout.Kind.DENSE);
    frozen = PartView.of(layout, Layout.Kind.FROZEN);
    kernels = choice.open();
    if (spec.perPart()) {
      layout.parts().stream()
          .filter(part -> part.kind() == Layout.Kind.COMPRESSED)
          .forEach(part -> addRange(new PartView(List.of(part)), part.kind()));
    } else {
      addRange(PartView.of(layout, Layout.Kind.COMPRESSED), Layout.Kind.COMPRESSED);
    }
    addRange(PartView.of(layout, Layout.Kind.DENSE), Layout.Kind.DENSE);
    addRange(PartView.of(layout, Layout.Kind.STATISTIC), Layout.Kind.STATISTIC);
  }

  private void addRange(PartView parts, Layout.Kind kind) {
    Range range = new Range(parts, kind);
    long most = range.count(spec.densityAt(0));
    if (most > Selection.MAX_SIZE) {
      throw new IllegalArgumentException(
          "%s would select %d entries at once, and the limit is %d; lower the density, drop the warm-up, or use scope=tensor"
              .formatted(spec.text(), most, Selection.MAX_SIZE));
    }
    if (parts.length() > 0) {
      ranges.add(range);
    }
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
    float factor = scale * clipping(tensor, members);
    for (Range range : ranges) {
      range.magnitude = kernels.maxMagnitude(range.parts.in(tensor));
      if (!Float.isFinite(range.magnitude)) {
        throw new NonFiniteException(
            "the gradient holds NaN or infinity, so the compressor left it out; skip this step, or"
                + " lower the learning rate or the loss scale");
      }
      if (!range.residual().canTake(range.magnitude, range.recurrence(factor))) {
        throw new NonFiniteException(
            "a gradient of magnitude %s could overflow the residual, so the compressor left it out; lower the learning rate or the loss scale"
                .formatted(range.magnitude));
      }
    }
    double density = spec.densityAt(step);
    frame.resize(maxFrameBytes(step));
    new FrameHeader(DataType.FLOAT32, density).write(frame, fingerprint);
    BitWriter out = new BitWriter(frame, FrameHeader.BYTES);
    for (Range range : ranges) {
      int k = (int) range.count(density);
      Residual residual = range.residual();
      residual.addAndSelect(
          range.parts.in(tensor), range.magnitude, range.recurrence(factor), k, range.selected);
      clamp(range.selected, tensor.dataType());
      range.section.write(range.selected, k, out);
      residual.settle(range.selected, spec.masking() && range.isCompressed());
    }
    out.finish();
    return frame;
  }

  /** Keeps what is sent within a 16-bit tensor's range. The rest stays in the residual. */
  private static void clamp(Selection entries, DataType type) {
    float limit = type == DataType.FLOAT16 ? LARGEST_IN_BOTH_HALVES : HalfFloats.LARGEST_BFLOAT16;
    for (int i = 0; type != DataType.FLOAT32 && i < entries.size(); i++) {
      entries.setValue(i, Math.max(-limit, Math.min(limit, entries.value(i))));
    }
  }

  /** The mean of N independent gradients has 1/sqrt(N) of their norm, hence the local limit. */
  private float clipping(Tensor tensor, int members) {
    if (spec.clip() == 0) {
      return 1;
    }
    double norm = Math.sqrt(kernels.sumOfSquares(gradients.in(tensor)));
    double limit = spec.clip() * Math.sqrt(members);
    return norm > limit ? (float) (limit / norm) : 1;
  }

  @Override
  public long maxFrameBytes(long step) {
    double density = spec.densityAt(step);
    long bits = 0;
    for (Range range : ranges) {
      bits += range.section.maxBits((int) range.count(density));
    }
    return FrameHeader.BYTES + (bits + 7) / 8;
  }

  @Override
  public boolean carriesOver() {
    return momentum > 0 || spec.density() < 1 || spec.bits() < Float.SIZE;
  }

  @Override
  public void decompress(Frame from, Tensor tensor) {
    check(tensor);
    decode(PagedFrame.cast(from), 0);
    sum(1, Weights.mean(1), tensor);
  }

  @Override
  public void decodeAndSum(List<? extends Frame> frames, Weights weights, Tensor out) {
    check(out);
    for (int term = 0; term < frames.size(); term++) {
      try {
        decode(PagedFrame.cast(frames.get(term)), term);
      } catch (CorruptFrameException e) {
        throw new CorruptTermException(term, e);
      }
    }
    sum(frames.size(), weights, out);
  }

  private void sum(int terms, Weights weights, Tensor out) {
    SegmentedTensor.requireWritable(out);
    for (Range range : ranges) {
      kernels.sumSparse(
          range.decoded.subList(0, terms),
          range.kind == Layout.Kind.STATISTIC ? Weights.mean(terms) : weights,
          range.parts.in(out));
    }
    kernels.clear(frozen.in(out));
  }

  private void decode(PagedFrame source, int term) {
    FrameHeader header = FrameHeader.read(source, fingerprint);
    double density = header.density();
    if (header.type() != DataType.FLOAT32
        || density < spec.density()
        || density > spec.densityAt(0)) {
      throw new CorruptFrameException("the frame's header does not fit " + spec.text());
    }
    BitReader in = new BitReader(source, FrameHeader.BYTES);
    for (Range range : ranges) {
      if (range.decoded.size() == term) {
        range.decoded.add(new Selection());
      }
      range.section.read(in, (int) range.count(density), range.decoded.get(term));
    }
    in.finish();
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
    out.put(STEPS, steps);
    for (Range range : ranges) {
      if (range.residual != null) {
        SavedResiduals.save(range.parts.parts(), range.residual, out);
      }
    }
  }

  @Override
  public long maxStateBytes() {
    long bytes = identity.bytes() + Contents.entryBytes(STEPS, Long.BYTES);
    for (Range range : ranges) {
      bytes += SavedResiduals.maxBytes(range.parts.parts(), range.hasMomentum());
    }
    return bytes;
  }

  /** The old state is held until the new one is whole, since a disk can fail at any read. */
  @Override
  public void restore(Path file) {
    requireOpen();
    List<@Nullable Residual> old = new ArrayList<>();
    ranges.forEach(range -> old.add(range.residual));
    long oldSteps = steps;
    try (Checkpoint in = Checkpoint.open(file, CodecIdentity.KIND)) {
      reset();
      absorb(in, 1);
    } catch (RuntimeException | Error e) {
      for (int i = 0; i < ranges.size(); i++) {
        ranges.get(i).residual = old.get(i);
      }
      steps = oldSteps;
      throw e;
    }
  }

  @Override
  public void reset() {
    requireOpen();
    ranges.forEach(range -> range.residual = null);
    steps = 0;
  }

  @Override
  public void requireFit(Checkpoint in) {
    // Nothing overflows at a scale of 0.
    examine(in, 0);
  }

  @Override
  public void absorb(Checkpoint in, float scale) {
    if (!Float.isFinite(scale)) {
      throw new IllegalArgumentException("the scale is " + scale + "; pass a finite one");
    }
    SavedResiduals saved = examine(in, Math.abs(scale));
    List<Range> held =
        ranges.stream().filter(range -> saved.holdsAny(range.parts.parts())).toList();
    // All are allocated before any changes, in case memory runs out.
    held.forEach(Range::residual);
    held.forEach(range -> saved.addTo(range.parts.parts(), range.residual(), scale));
    steps = Math.max(steps, in.number(STEPS));
  }

  private SavedResiduals examine(Checkpoint in, float scale) {
    requireOpen();
    identity.requireFit(in);
    long savedSteps = in.number(STEPS);
    if (savedSteps < 0 || savedSteps > MAX_STEPS) {
      throw in.refusal(
          "it counts %d steps, which is impossible; use another checkpoint".formatted(savedSteps));
    }
    SavedResiduals saved = new SavedResiduals(in, kernels, layout);
    for (Range range : ranges) {
      SavedResiduals.Peaks peaks = saved.measure(range.parts.parts(), range.hasMomentum());
      float v = scale * peaks.residual();
      float u = scale * peaks.velocity();
      if (!(range.residual == null
          ? Float.isFinite(Math.max(v, u))
          : range.residual.canAbsorb(v, u))) {
        throw in.refusal(
            "adding its state could overflow the residual, so the compressor left it out; lower the"
                + " learning rate or the loss scale");
      }
    }
    saved.requireAllMeasured();
    return saved;
  }

  private void check(Tensor tensor) {
    requireOpen();
    PartView.requireFit(layout, tensor);
  }

  private void requireOpen() {
    if (closed) {
      throw new IllegalStateException("the compressor is closed; make a new one");
    }
  }

  @Override
  public void close() {
    closed = true;
    ranges.clear();
    frame = new PagedFrame();
    kernels.close();
  }
}
