package io.gradwire.compress.internal.codec;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.BitReader;
import io.gradwire.compress.internal.frame.BitWriter;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.frame.Section;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Selection;
import io.gradwire.compress.internal.kernel.Stripes;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.compress.internal.tensor.Tile;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;

/**
 * The step of a {@link SparseCodec} for the owners exchange (DoubleSqueeze; Tang et al., 2019). The sparse frame is split into one chunk per worker. An owner sums its chunk's addends, adds its owner residual, and sends on the largest entries at the spec's density. So a worker sends about two frames, whatever the size of the group.
 *
 * <p>Selected entries cluster in a few layers, rows and columns, so each chunk takes narrow stripes of every range. A chunk has no header, only a counted {@link Section} for each of its ranges.
 */
final class SparsePieces implements Pieces {
  /** A prime, so that no column of a matrix goes to a single owner. */
  private static final int STRIPE = 61;

  /** When there are many ranges, each is split only so far that a slice has this many entries. */
  private static final int LEAST_ENTRIES = 32;

  private final SparseCodec codec;
  private final SparseSpec spec;
  private final Kernels kernels;
  private final List<SparseRange> ranges;
  private final List<List<Share>> pieces = new ArrayList<>();
  private final List<List<Share>> sharesOfRanges = new ArrayList<>();
  private final Selection largest = new Selection();
  private Tensor scratch;
  private boolean begun;
  private boolean split;
  private long attemptStep;
  private DataType resultType = DataType.FLOAT32;

  /** The stripes of one range that belong to one chunk. */
  private static final class Share {
    final SparseRange range;
    final Stripes stripes;

    /** Encodes this rank's addend, with the same rounded values as the whole frame. */
    final Section term;

    final Section merged;

    /** The maximum number of entries in any step, so that decoding does not need the step number. */
    final int limit;

    final Selection own = new Selection();
    final List<Selection> decoded = new ArrayList<>();

    Share(SparseRange range, Stripes stripes, double firstDensity) {
      this.range = range;
      this.stripes = stripes;
      term = range.section.share(stripes.length());
      merged = new Section(stripes.length(), range.bits());
      limit = most(firstDensity);
    }

    /** In the worst case, all of the range's selected entries fall in this slice. */
    int most(double density) {
      return (int) Math.min(stripes.length(), range.count(density));
    }
  }

  SparsePieces(
      SparseCodec codec,
      SparseSpec spec,
      Kernels kernels,
      List<SparseRange> ranges,
      int worldSize) {
    this.codec = codec;
    this.spec = spec;
    this.kernels = kernels;
    this.ranges = ranges;
    scratch = kernels.allocate(0);
    int next = 0;
    for (SparseRange range : ranges) {
      List<Share> shares = cut(range, worldSize);
      sharesOfRanges.add(shares);
      for (Share share : shares) {
        int piece = range.kind == Layout.Kind.STATISTIC ? pieces.size() : next++ % worldSize;
        if (piece == pieces.size()) {
          pieces.add(new ArrayList<>());
        }
        pieces.get(piece).add(share);
      }
    }
  }

  private List<Share> cut(SparseRange range, int worldSize) {
    long length = range.parts.length();
    int least = range.isCompressed() && !spec.perPart() ? 1 : LEAST_ENTRIES;
    int ways = (int) Math.max(1, Math.min(worldSize, range.count(spec.density()) / least));
    // A short range gets narrower stripes, so that every slice has several.
    int width = ways == 1 ? Tile.SIZE : (int) Math.max(1, Math.min(STRIPE, length / (8L * ways)));
    List<Stripes> cut =
        IntStream.range(0, ways).mapToObj(way -> new Stripes(length, width, ways, way)).toList();
    range.carry.cut(cut);
    return cut.stream().map(stripes -> new Share(range, stripes, spec.densityAt(0))).toList();
  }

  @Override
  public int count() {
    return pieces.size();
  }

  @Override
  public boolean isStatistic(int piece) {
    return pieces.get(piece).get(0).range.kind == Layout.Kind.STATISTIC;
  }

  @Override
  public Routing routing(int piece) {
    return spec.routing();
  }

  @Override
  public int after(int piece) {
    return -1;
  }

  @Override
  public long maxBytes(int piece, long step) {
    double density = spec.densityAt(step);
    long bits = 0;
    for (Share share : pieces.get(piece)) {
      bits += share.term.maxCountedBits(share.most(density), share.limit);
    }
    return (bits + 7) / 8;
  }

  @Override
  public long usualBytes(long step, DataType type) {
    return codec.maxFrameBytes(step);
  }

  @Override
  public boolean isFramed() {
    return true;
  }

  @Override
  public Frame begin(Tensor gradient, Turn turn) {
    Frame frame = codec.compress(gradient, turn.step(), turn.scale(), turn.members());
    begun = true;
    split = false;
    return frame;
  }

  @Override
  public void encode(int piece, PagedFrame out) {
    if (!begun) {
      throw new IllegalStateException("there is no gradient to encode; begin a step first");
    }
    if (!split) {
      sharesOfRanges.forEach(SparsePieces::split);
      split = true;
    }
    long bits = 0;
    for (Share share : pieces.get(piece)) {
      bits += share.term.maxCountedBits(share.own.size(), share.limit);
    }
    out.resizeKeepingRoom((bits + 7) / 8);
    BitWriter writer = new BitWriter(out, 0);
    pieces.get(piece).forEach(share -> share.term.writeCounted(share.own, share.limit, writer));
    writer.finish();
  }

  /** Distributes the selected entries of one range to its slices. */
  private static void split(List<Share> shares) {
    Selection entries = shares.get(0).range.selected;
    Stripes stripes = shares.get(0).stripes;
    int[] counts = new int[shares.size()];
    for (int i = 0; i < entries.size(); i++) {
      counts[stripes.wayOf(entries.index(i))]++;
    }
    for (int way = 0; way < counts.length; way++) {
      shares.get(way).own.resetForAbout(counts[way], shares.get(way).limit);
    }
    for (int i = 0; i < entries.size(); i++) {
      long index = entries.index(i);
      shares.get(stripes.wayOf(index)).own.add(stripes.inShare(index), entries.value(i));
    }
  }

  @Override
  public void attempt(long step, int rank, DataType type) {
    attemptStep = step;
    resultType = type;
    ranges.forEach(range -> range.carry.attempt());
  }

  @Override
  public void merge(
      int piece, List<? extends Frame> terms, Weights weights, float worth, PagedFrame out) {
    if (!(worth > 0 && Float.isFinite(worth))) {
      throw new IllegalArgumentException(
          "the weight of a merge is " + worth + "; pass a finite number above 0");
    }
    decode(piece, terms);
    double density = spec.densityAt(attemptStep);
    long bits = 0;
    for (Share share : pieces.get(piece)) {
      bits +=
          share.merged.maxCountedBits(
              (int) share.range.count(density, share.stripes.length()), share.limit);
    }
    out.resizeKeepingRoom((bits + 7) / 8);
    BitWriter writer = new BitWriter(out, 0);
    for (Share share : pieces.get(piece)) {
      int k = (int) share.range.count(density, share.stripes.length());
      if (share.range.isLossy()) {
        // Sum in the owner residual's units, which avoids rounding by the mean's division.
        Tensor sum = sum(share, terms.size(), weights.scaledBy(worth));
        squeeze(share, share.range.carry.merge(share.stripes.way(), sum), k, worth, writer);
      } else {
        Tensor sum = sum(share, terms.size(), weights);
        kernels.saturate(sum, Float.MAX_VALUE);
        kernels.select(sum, k, 0, largest);
        share.merged.writeCounted(largest, share.limit, writer);
      }
    }
    writer.finish();
  }

  /** Writes the k largest entries of {@code total / mergeWeight}, and subtracts what was sent from the total. */
  private void squeeze(Share share, Tensor total, int k, float worth, BitWriter out) {
    kernels.select(total, k, 0, largest);
    for (int i = 0; i < largest.size(); i++) {
      largest.setValue(i, largest.value(i) / worth);
    }
    SparseRange.clamp(largest, resultType);
    share.merged.round(largest);
    share.merged.writeCounted(largest, share.limit, out);
    for (int i = 0; i < largest.size(); i++) {
      largest.setValue(i, largest.value(i) * worth);
    }
    SparseRange.clamp(largest, DataType.FLOAT32);
    kernels.subtractAndMask(largest, total, null);
  }

  @Override
  public void decodeAndSum(int piece, List<? extends Frame> terms, Weights weights, Tensor out) {
    codec.check(out);
    SegmentedTensor.requireWritable(out);
    kernels.follow(out);
    decode(piece, terms);
    for (Share share : pieces.get(piece)) {
      kernels.scatter(sum(share, terms.size(), weights), share.stripes, share.range.parts.in(out));
    }
  }

  private void decode(int piece, List<? extends Frame> terms) {
    CorruptTermException.checkEach(
        terms,
        (frame, term) -> {
          BitReader in = new BitReader(frame, 0);
          for (Share share : pieces.get(piece)) {
            if (share.decoded.size() == term) {
              share.decoded.add(new Selection());
            }
            share.merged.readCounted(in, share.limit, share.decoded.get(term));
          }
          in.finish();
        });
  }

  /** Sums the addends that were last decoded. The result is valid until the next call. */
  private Tensor sum(Share share, int terms, Weights weights) {
    scratch = kernels.atLeast(share.stripes.length(), STRIPE, scratch);
    Tensor sum = scratch.slice(0, share.stripes.length());
    kernels.sumSparse(share.decoded.subList(0, terms), weights, sum);
    return sum;
  }

  @Override
  public void commit() {
    ranges.forEach(range -> range.carry.commit(range::residual));
    begun = false;
  }
}
