package io.gradwire.compress.internal.codec.sparse;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.ChunkedStep;
import io.gradwire.compress.internal.codec.CodecIdentity;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.frame.FrameHeader;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.SparseVector;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.spec.SpecText;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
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
final class SparseCodec extends StatefulCodec {
  private final SparseSpec spec;
  private final float momentum;
  private final int fingerprint;
  private final PartView gradients;
  private final PartView frozen;
  private final List<SparseRange> ranges = new ArrayList<>();

  /** The decoded entries of a sum, indexed by range and then by frame. */
  private final List<List<SparseVector>> decoded = new ArrayList<>();

  private PagedFrame frame = new PagedFrame();

  SparseCodec(SparseSpec spec, float momentum, Layout layout, KernelChoice choice) {
    super(spec, layout, choice.open());
    this.spec = spec;
    this.momentum = momentum;
    // The option exchange does not affect a frame, so it stays out of the fingerprint.
    Map<String, String> options = new LinkedHashMap<>(spec.options());
    options.remove("exchange");
    fingerprint = FrameHeader.fingerprint(SpecText.format(spec.name(), options), layout);
    gradients = PartView.of(layout, Layout.Kind.COMPRESSED, Layout.Kind.DENSE);
    frozen = PartView.of(layout, Layout.Kind.FROZEN);
    keepState(new CodecIdentity(spec, layout), stepCount(), feedback);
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
    if (parts.length() == 0) {
      return;
    }
    SparseRange range = new SparseRange(spec, momentum, kernels, feedback, parts, kind);
    long maxEntries = range.entryCount(spec.densityAt(0));
    if (maxEntries > SparseVector.MAX_SIZE) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s would select %d entries at once, and the limit is %d; lower the density, drop the"
                  + " warm-up, or use scope=tensor",
              spec.text(),
              maxEntries,
              SparseVector.MAX_SIZE));
    }
    ranges.add(range);
    decoded.add(new ArrayList<>());
  }

  @Override
  protected ChunkedStep createChunkedStep(int worldSize) {
    return new SparseStep(this, spec, kernels, ranges, worldSize);
  }

  @Override
  public Frame compress(Tensor tensor, long step, float scale, int members) {
    float factor = checkAndClip(tensor, scale, members);
    double density = spec.densityAt(step);
    frame.resize(maxFrameBytes(step));
    new FrameHeader(DataType.FLOAT32, density).write(frame, fingerprint);
    BitWriter out = new BitWriter(frame, FrameHeader.BYTES);
    ranges.forEach(range -> range.compress(tensor, factor, density, out));
    out.finish();
    return frame;
  }

  @Override
  public void checkGradient(Tensor gradient, ChunkedStep.StepParams params) {
    checkAndClip(gradient, params.scale(), params.members());
  }

  /** Checks a gradient, and returns its scale multiplied by the clipping factor. */
  private float checkAndClip(Tensor tensor, float scale, int members) {
    checkTensor(tensor);
    kernels.useDeviceOf(tensor);
    double norm =
        spec.clip() == 0 ? Double.NaN : Math.sqrt(kernels.sumOfSquares(gradients.view(tensor)));
    float factor = scale * clipFactor(norm, members);
    ranges.forEach(range -> range.checkGradient(tensor, factor, Math.nextUp((float) norm)));
    return factor;
  }

  /** The mean of N independent gradients has 1/sqrt(N) of their norm, hence the local limit. */
  private float clipFactor(double norm, int members) {
    double limit = spec.clip() * Math.sqrt(members);
    return norm > limit ? (float) (limit / norm) : 1;
  }

  @Override
  public long maxFrameBytes(long step) {
    double density = spec.densityAt(step);
    long bits = 0;
    for (SparseRange range : ranges) {
      bits += range.section.maxBits((int) range.entryCount(density));
    }
    return FrameHeader.BYTES + (bits + 7) / 8;
  }

  @Override
  public @Nullable Tensor sparseResidual() {
    List<Tensor> residuals = new ArrayList<>();
    for (SparseRange range : ranges) {
      if (range.isCompressed()) {
        if (!range.residuals.hasOwn()) {
          return null;
        }
        residuals.add(range.residuals.own().residual());
      }
    }
    return Tensor.concat(residuals);
  }

  @Override
  public boolean keepsResidual() {
    return momentum > 0 || spec.density() < 1 || spec.bits() < Float.SIZE;
  }

  @Override
  public void decodeAndSum(List<? extends Frame> frames, SumCoefficients coefficients, Tensor out) {
    checkTensor(out);
    CorruptAddendException.checkEach(frames, this::decode);
    int addendCount = frames.size();
    SegmentedTensor.requireWritable(out);
    for (int i = 0; i < ranges.size(); i++) {
      kernels.sumSparse(
          decoded.get(i).subList(0, addendCount),
          ranges.get(i).kind == Layout.Kind.STATISTIC
              ? SumCoefficients.mean(addendCount)
              : coefficients,
          ranges.get(i).parts.view(out));
    }
    kernels.clear(frozen.view(out));
  }

  private void decode(PagedFrame source, int addend) {
    FrameHeader header = FrameHeader.read(source, fingerprint);
    double density = header.density();
    if (header.type() != DataType.FLOAT32
        || density < spec.density()
        || density > spec.densityAt(0)) {
      throw new CorruptFrameException("the frame's header does not fit " + spec.text());
    }
    BitReader in = new BitReader(source, FrameHeader.BYTES);
    for (int i = 0; i < ranges.size(); i++) {
      List<SparseVector> addends = decoded.get(i);
      if (addends.size() == addend) {
        addends.add(new SparseVector());
      }
      ranges.get(i).section.read(in, (int) ranges.get(i).entryCount(density), addends.get(addend));
    }
    in.finish();
  }

  @Override
  public void close() {
    ranges.clear();
    decoded.clear();
    frame = new PagedFrame();
    super.close();
  }
}
