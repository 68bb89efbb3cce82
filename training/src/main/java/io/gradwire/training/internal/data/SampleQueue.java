package io.gradwire.training.internal.data;

import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.LongStream;

/** An immutable sequence of positions in an epoch's order, stored as ranges. */
record SampleQueue(List<Range> ranges) {
  static final SampleQueue EMPTY = new SampleQueue(List.of());

  /** The positions from {@code from} up to, but without, {@code to}. */
  record Range(long from, long to) {}

  static SampleQueue all(long size) {
    return new SampleQueue(List.of(new Range(0, size)));
  }

  long size() {
    long size = 0;
    for (Range range : ranges) {
      size += range.to - range.from;
    }
    return size;
  }

  /** Up to {@code count} positions, after the first {@code skipped}. */
  SampleQueue slice(long skipped, long count) {
    List<Range> kept = new ArrayList<>();
    long toSkip = skipped;
    long toTake = count;
    for (Range range : ranges) {
      long from = range.from + Math.min(toSkip, range.to - range.from);
      long taken = Math.min(toTake, range.to - from);
      toSkip -= from - range.from;
      toTake -= taken;
      if (taken > 0) {
        kept.add(new Range(from, from + taken));
      }
    }
    return new SampleQueue(kept);
  }

  SampleQueue skip(long count) {
    return slice(count, Long.MAX_VALUE);
  }

  SampleQueue append(SampleQueue tail) {
    List<Range> all = new ArrayList<>(ranges);
    for (Range range : tail.ranges) {
      int last = all.size() - 1;
      if (last >= 0 && all.get(last).to == range.from) {
        all.set(last, new Range(all.get(last).from, range.to));
      } else {
        all.add(range);
      }
    }
    return new SampleQueue(all);
  }

  LongStream positions() {
    return ranges.stream().flatMapToLong(range -> LongStream.range(range.from, range.to));
  }

  int encodedBytes() {
    return Integer.BYTES + 2 * Long.BYTES * ranges.size();
  }

  void write(ByteBuffer out) {
    out.putInt(ranges.size());
    ranges.forEach(range -> out.putLong(range.from).putLong(range.to));
  }

  static SampleQueue read(WireReader in, long size) {
    List<Range> ranges = in.readList(() -> new Range(in.readLong(), in.readLong()));
    if (!ranges.stream()
        .allMatch(each -> 0 <= each.from && each.from < each.to && each.to <= size)) {
      throw new MalformedMessageException("sent an impossible position in the data");
    }
    return new SampleQueue(ranges);
  }
}
