package io.gradwire.compress.internal.codec.sparse;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecCheckpointHeader;
import io.gradwire.compress.internal.codec.CodecChunk;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.frame.CodecFrameHeader;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.SparseVector;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.spec.SpecParser;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * Deep Gradient Compression (Lin et al., 2018), and top-k with error feedback.
 *
 * <p>A step reads the gradient twice: once to check it or take its norm, and once in the pass that
 * updates u and v and collects the candidates. All the rest is O(k).
 *
 * <p>For the owners exchange (DoubleSqueeze; Tang et al., 2019), the frame is split into one chunk
 * per worker. An owner sums its chunk's addends, adds its owner residual, and sends on the largest
 * entries at the spec's density. So a worker sends about two frames, whatever the size of the
 * group.
 */
final class SparseCodec extends StatefulCodec {
  private final SparseSpec spec;
  private final int fingerprint;
  private final PartView gradients;
  private final PartView frozen;
  private final List<TopKRange> ranges = new ArrayList<>();
  private final SparseVector largest = new SparseVector();
  private PagedFrame frame = new PagedFrame();
  private Tensor scratch = SegmentedTensor.zeros(0);

  /** Whether the slices hold this step's entries. A step that sends the frame never needs that. */
  private boolean distributed;

  SparseCodec(SparseSpec spec, Layout layout, KernelChoice choice, int worldSize) {
    super(spec, layout, choice);
    this.spec = spec;
    // The option exchange does not affect a frame, so it stays out of the fingerprint.
    Map<String, String> options = new LinkedHashMap<>(spec.options());
    options.remove("exchange");
    fingerprint = CodecFrameHeader.fingerprint(SpecParser.format(spec.name(), options), layout);
    gradients = PartView.of(layout, Layout.Kind.COMPRESSED, Layout.Kind.DENSE);
    frozen = PartView.of(layout, Layout.Kind.FROZEN);
    keepState(new CodecCheckpointHeader(spec, layout), stepCount, feedback);
    PartView compressed = PartView.of(layout, Layout.Kind.COMPRESSED);
    if (spec.perPart()) {
      compressed.parts().forEach(part -> addRange(new PartView(List.of(part)), worldSize));
    } else {
      addRange(compressed, worldSize);
    }
    addRange(PartView.of(layout, Layout.Kind.DENSE), worldSize);
    addRange(PartView.of(layout, Layout.Kind.STATISTIC), worldSize);
    createChunks(worldSize);
  }

  private void addRange(PartView parts, int worldSize) {
    if (parts.length() > 0) {
      ranges.add(new TopKRange(spec, kernels, feedback, parts, worldSize));
    }
  }

  /** Deals the slices to the chunks in turn. Each slice of statistics is a chunk of its own. */
  private void createChunks(int worldSize) {
    int next = 0;
    for (TopKRange range : ranges) {
      for (TopKOwnerSlice slice : range.slices) {
        int chunk = range.isStatistic() ? chunks.size() : next++ % worldSize;
        if (chunk == chunks.size()) {
          chunks.add(new Chunk());
        }
        ((Chunk) chunks.get(chunk)).slices.add(slice);
      }
    }
  }

  @Override
  public long estimatedBytes(long step, DataType type) {
    return maxFrameBytes(step);
  }

  @Override
  public boolean hasWholeFrame() {
    return true;
  }

  @Override
  public Frame begin(Tensor gradient, StepParams params) {
    compress(gradient, params.step(), params.scale(), params.members());
    begun = params;
    distributed = false;
    return frame;
  }

  @Override
  public Frame compress(Tensor tensor, long step, float scale, int members) {
    float factor = checkAndClip(tensor, scale, members);
    double density = spec.densityAt(step);
    frame.resize(maxFrameBytes(step));
    new CodecFrameHeader(DataType.FLOAT32, density).write(frame, fingerprint);
    BitWriter out = new BitWriter(frame, CodecFrameHeader.BYTES);
    ranges.forEach(range -> range.compress(tensor, factor, density, out));
    out.finish();
    return frame;
  }

  @Override
  public void checkGradient(Tensor gradient, StepParams params) {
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
    for (TopKRange range : ranges) {
      bits += range.section.maxBits((int) range.entryCount(density));
    }
    return CodecFrameHeader.BYTES + (bits + 7) / 8;
  }

  @Override
  public boolean keepsResidual() {
    return (float) spec.momentum() > 0 || spec.density() < 1 || spec.bits() < Float.SIZE;
  }

  @Override
  public void decodeAndSum(List<? extends Frame> frames, SumCoefficients coefficients, Tensor out) {
    checkOutput(out);
    CorruptAddendException.checkEach(frames, this::decode);
    for (TopKRange range : ranges) {
      kernels.sumSparse(
          range.section.decoded(frames.size()),
          range.isStatistic() ? SumCoefficients.mean(frames.size()) : coefficients,
          range.parts.view(out));
    }
    kernels.clear(frozen.view(out));
  }

  private void decode(PagedFrame source, int addend) {
    CodecFrameHeader header = CodecFrameHeader.read(source, fingerprint);
    double density = header.density();
    if (header.type() != DataType.FLOAT32
        || density < spec.density()
        || density > spec.densityAt(0)) {
      throw new CorruptFrameException("the frame's header does not fit " + spec.text());
    }
    BitReader in = new BitReader(source, CodecFrameHeader.BYTES);
    for (TopKRange range : ranges) {
      range.section.read(in, (int) range.entryCount(density), range.section.bufferFor(addend));
    }
    in.finish();
  }

  @Override
  public void close() {
    ranges.clear();
    frame = new PagedFrame();
    scratch = SegmentedTensor.zeros(0);
    super.close();
  }

  /** A chunk has no header, only a counted section for each of its slices. */
  private final class Chunk implements CodecChunk {
    final List<TopKOwnerSlice> slices = new ArrayList<>();

    @Override
    public boolean isStatistic() {
      return slices.get(0).range.isStatistic();
    }

    @Override
    public long maxBytes(long step) {
      double density = spec.densityAt(step);
      return TopKOwnerSlice.maxBytes(slices, slice -> slice.maxEntries(density));
    }

    @Override
    public void encode(PagedFrame out) {
      requireBegun();
      if (!distributed) {
        ranges.forEach(TopKRange::distributeEntries);
        distributed = true;
      }
      TopKOwnerSlice.encodeOwn(slices, out);
    }

    @Override
    public void merge(
        List<? extends Frame> addends,
        SumCoefficients coefficients,
        float mergeWeight,
        PagedFrame out) {
      if (!(mergeWeight > 0 && Float.isFinite(mergeWeight))) {
        throw new IllegalArgumentException(
            "the weight of a merge is " + mergeWeight + "; pass a finite number above 0");
      }
      TopKOwnerSlice.decode(slices, addends);
      double density = spec.densityAt(attempt().step());
      out.resizeKeepingCapacity(
          TopKOwnerSlice.maxBytes(slices, slice -> slice.mergedEntries(density)));
      BitWriter writer = new BitWriter(out, 0);
      for (TopKOwnerSlice slice : slices) {
        int k = slice.mergedEntries(density);
        if (slice.range.isLossy()) {
          // Sum in the owner residual's units, which avoids rounding by the mean's division.
          Tensor total =
              slice.addToOwnerResidual(
                  sum(slice, addends.size(), coefficients.scaledBy(mergeWeight)));
          kernels.select(total, k, 0, largest);
          slice.writeLossySum(largest, mergeWeight, attempt().result().dataType(), writer);
          kernels.subtractAndMask(largest, total, null);
        } else {
          Tensor sum = sum(slice, addends.size(), coefficients);
          kernels.saturate(sum, Float.MAX_VALUE);
          kernels.select(sum, k, 0, largest);
          slice.section.writeCounted(largest, slice.limit, writer);
        }
      }
      writer.finish();
    }

    @Override
    public void decodeAndSum(List<? extends Frame> addends, SumCoefficients coefficients) {
      Tensor out = attempt().result();
      kernels.useDeviceOf(out);
      TopKOwnerSlice.decode(slices, addends);
      for (TopKOwnerSlice slice : slices) {
        Tensor sum = sum(slice, addends.size(), coefficients);
        kernels.scatter(sum, slice.partition, slice.range.parts.view(out));
      }
    }

    /** Sums the addends that were last decoded. The result is valid until the next call. */
    private Tensor sum(TopKOwnerSlice slice, int addendCount, SumCoefficients coefficients) {
      scratch = kernels.ensureLength(slice.partition.length(), TopKRange.STRIPE_WIDTH, scratch);
      Tensor sum = scratch.slice(0, slice.partition.length());
      kernels.sumSparse(slice.section.decoded(addendCount), coefficients, sum);
      return sum;
    }
  }
}
