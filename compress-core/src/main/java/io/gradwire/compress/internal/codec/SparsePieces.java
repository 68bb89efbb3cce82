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
 * The owners exchange (DoubleSqueeze; Tang et al., 2019): a sparse frame, split among as many
 * pieces as there are workers. An owner sums its piece's terms, adds what it dropped before, and
 * sends on the largest at the spec's density. So a worker sends about two frames, however many
 * there are.
 *
 * <p>Selected entries crowd into a few layers, rows and columns, so a piece takes narrow stripes of
 * every range. It has no header: a counted {@link Section} for each of its ranges is all.
 */
final class SparsePieces implements Pieces {
  /** Prime, so that no column of a matrix stays with one owner. */
  private static final int STRIPE = 61;

  /** One of many ranges is spread only so far that each share has this many entries. */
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

  /** What one piece holds of one range. */
  private static final class Share {
    final SparseRange range;
    final Stripes stripes;

    /** Writes the values as the frame has them. */
    final Section term;

    final Section merged;

    /** The most entries in any step, so that decoding needs no step. */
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

    /** All of a frame's entries may fall in one share. */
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
    // A short range gets narrower stripes, so that every share has several.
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

  /** Deals the frame's entries of one range out to its shares. */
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
          "a merge is worth " + worth + "; pass a finite number above 0");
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
        // In the carry's units, where a mean's sum is not yet divided and so not yet rounded.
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

  /** Writes the k largest of a total over its worth, and takes out what that sends. */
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

  /** The sum of the terms last decoded, valid until the next one. */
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
