package io.gradwire.compress.internal.codec;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.frame.BitReader;
import io.gradwire.compress.internal.frame.BitWriter;
import io.gradwire.compress.internal.frame.FrameHeader;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Selection;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.compress.internal.spec.SpecText;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Deep Gradient Compression (Lin et al., 2018), and top-k with error feedback.
 *
 * <p>A step reads the gradient twice: once to check it or take its norm, and once in the pass that
 * updates u and v and collects the candidates. All the rest is O(k).
 */
final class SparseCodec implements FrameCodec {
  private final SparseSpec spec;
  private final float momentum;
  private final Layout layout;
  private final int fingerprint;
  private final Kernels kernels;
  private final PartView gradients;
  private final PartView frozen;
  private final List<SparseRange> ranges = new ArrayList<>();

  /** The decoded entries of a sum, indexed by range and then by frame. */
  private final List<List<Selection>> decoded = new ArrayList<>();

  private final SparseState state;
  private PagedFrame frame = new PagedFrame();
  private boolean closed;

  SparseCodec(SparseSpec spec, float momentum, Layout layout, KernelChoice choice) {
    this.spec = spec;
    this.momentum = momentum;
    this.layout = layout;
    // The option exchange does not affect a frame, so it stays out of the fingerprint.
    Map<String, String> options = new LinkedHashMap<>(spec.options());
    options.remove("exchange");
    fingerprint = FrameHeader.fingerprint(SpecText.format(spec.name(), options), layout);
    gradients = PartView.of(layout, Layout.Kind.COMPRESSED, Layout.Kind.DENSE);
    frozen = PartView.of(layout, Layout.Kind.FROZEN);
    kernels = choice.open();
    state = new SparseState(new CodecIdentity(spec, layout), kernels, ranges);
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
    SparseRange range = new SparseRange(spec, momentum, kernels, parts, kind);
    long most = range.count(spec.densityAt(0));
    if (most > Selection.MAX_SIZE) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s would select %d entries at once, and the limit is %d; lower the density, drop the"
                  + " warm-up, or use scope=tensor",
              spec.text(),
              most,
              Selection.MAX_SIZE));
    }
    if (parts.length() > 0) {
      ranges.add(range);
      decoded.add(new ArrayList<>());
    }
  }

  @Override
  public Pieces pieces(int worldSize) {
    Refusals.requireOpen(closed);
    return new SparsePieces(this, spec, kernels, ranges, worldSize);
  }

  @Override
  public Frame compress(Tensor tensor) {
    Frame result = compress(tensor, state.steps, 1, 1);
    state.steps++;
    return result;
  }

  @Override
  public Frame compress(Tensor tensor, long step, float scale, int members) {
    float factor = admit(tensor, scale, members);
    double density = spec.densityAt(step);
    frame.resize(maxFrameBytes(step));
    new FrameHeader(DataType.FLOAT32, density).write(frame, fingerprint);
    BitWriter out = new BitWriter(frame, FrameHeader.BYTES);
    ranges.forEach(range -> range.step(tensor, factor, density, out));
    out.finish();
    return frame;
  }

  @Override
  public void requireRoom(Tensor gradient, Pieces.Turn turn) {
    admit(gradient, turn.scale(), turn.members());
  }

  /** Checks a gradient, and returns its scale multiplied by the clipping factor. */
  private float admit(Tensor tensor, float scale, int members) {
    check(tensor);
    kernels.follow(tensor);
    double norm =
        spec.clip() == 0 ? Double.NaN : Math.sqrt(kernels.sumOfSquares(gradients.in(tensor)));
    float factor = scale * clipping(norm, members);
    ranges.forEach(range -> range.admit(tensor, factor, Math.nextUp((float) norm)));
    return factor;
  }

  /** The mean of N independent gradients has 1/sqrt(N) of their norm, hence the local limit. */
  private float clipping(double norm, int members) {
    double limit = spec.clip() * Math.sqrt(members);
    return norm > limit ? (float) (limit / norm) : 1;
  }

  @Override
  public long maxFrameBytes(long step) {
    double density = spec.densityAt(step);
    long bits = 0;
    for (SparseRange range : ranges) {
      bits += range.section.maxBits((int) range.count(density));
    }
    return FrameHeader.BYTES + (bits + 7) / 8;
  }

  @Override
  public @Nullable Tensor unsent() {
    List<Tensor> residuals = new ArrayList<>();
    for (SparseRange range : ranges) {
      if (range.isCompressed()) {
        if (range.residual == null) {
          return null;
        }
        residuals.add(range.residual.residual());
      }
    }
    return Tensor.concat(residuals);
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
    CorruptTermException.checkEach(frames, this::decode);
    sum(frames.size(), weights, out);
  }

  private void sum(int terms, Weights weights, Tensor out) {
    SegmentedTensor.requireWritable(out);
    for (int i = 0; i < ranges.size(); i++) {
      kernels.sumSparse(
          decoded.get(i).subList(0, terms),
          ranges.get(i).kind == Layout.Kind.STATISTIC ? Weights.mean(terms) : weights,
          ranges.get(i).parts.in(out));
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
    for (int i = 0; i < ranges.size(); i++) {
      List<Selection> terms = decoded.get(i);
      if (terms.size() == term) {
        terms.add(new Selection());
      }
      ranges.get(i).section.read(in, (int) ranges.get(i).count(density), terms.get(term));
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
    state().save(out);
  }

  @Override
  public double residualSquares() {
    return ranges.stream()
        .mapToDouble(range -> range.residual == null ? 0 : range.residual.squares())
        .sum();
  }

  @Override
  public long maxStateBytes() {
    return state.maxBytes();
  }

  @Override
  public Runnable keepState() {
    return state().keep();
  }

  @Override
  public void reset() {
    state().reset();
  }

  @Override
  public void requireFit(Checkpoint in, float scale) {
    state().examine(in, scale);
  }

  @Override
  public void absorb(Checkpoint in, float scale) {
    state().absorb(in, scale);
  }

  private SparseState state() {
    Refusals.requireOpen(closed);
    return state;
  }

  void check(Tensor tensor) {
    Refusals.requireOpen(closed);
    PartView.requireFit(layout, tensor);
  }

  @Override
  public void close() {
    closed = true;
    state.reset();
    ranges.clear();
    decoded.clear();
    frame = new PagedFrame();
    kernels.close();
  }
}
