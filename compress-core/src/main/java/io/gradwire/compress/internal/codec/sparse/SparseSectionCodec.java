package io.gradwire.compress.internal.codec.sparse;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.internal.kernel.SparseVector;
import java.util.ArrayList;
import java.util.List;

/**
 * Encodes the section of a sparse frame that holds at most k entries of a range of {@code length}
 * elements.
 *
 * <pre>
 * sparse:  | count | indexes (RiceIndexCode) | values (SparseValueCode) |    the last two if count &gt; 0
 * raw:     | length x fp32, zero where nothing is sent       |
 * </pre>
 *
 * The raw encoding is used exactly when the sparse one could be as large, which both ends can
 * compute. Both encodings decode to the same values.
 *
 * <p>A payload is a stream of bits, least significant first, padded with zeros to a byte. It has a
 * section for the compressed parts (one for each with scope=tensor), with k = ceil(density * n).
 * Sections for the dense parts and the statistics follow, with k = n and 32 bits. Empty sections
 * are omitted.
 *
 * <pre>
 * count          as many bits as k has
 * indexes        blocks of 64: a 6-bit b, then for each gap of skipped elements, gap / 2^b zeros,
 *                a one, and the gap's low b bits
 * 32, 16 bits    fp32 or bf16 values
 * 8, 4, 2 bits   low u32, step u32, then a sign bit and a level for each value, whose magnitude is
 *                the float with the bits low + level * step
 * largest size   count + k values + 6 bits a block + the least k(b+1) + floor(n / 2^b) over all b
 * </pre>
 */
final class SparseSectionCodec {
  private final long length;
  private final SparseValueCode values;
  private final List<SparseVector> decoded = new ArrayList<>();

  SparseSectionCodec(long length, int valueBits) {
    this(length, SparseValueCode.of(valueBits));
  }

  private SparseSectionCodec(long length, SparseValueCode values) {
    this.length = length;
    this.values = values;
  }

  /**
   * Creates a section for a slice of this one's range. It shares the value levels that this one
   * last fitted.
   */
  SparseSectionCodec forSlice(long sliceLength) {
    return new SparseSectionCodec(sliceLength, values);
  }

  long maxBits(int k) {
    return Math.min(rawBits(), countBits(k) + RiceIndexCode.maxBits(length, k) + values.bits(k));
  }

  private long rawBits() {
    return length * Float.SIZE;
  }

  private static int countBits(int k) {
    return Integer.SIZE - Integer.numberOfLeadingZeros(k);
  }

  /** Writes the entries, and rounds them in place to the values that a reader will decode. */
  void write(SparseVector entries, int k, BitWriter out) {
    round(entries);
    if (maxBits(k) == rawBits()) {
      writeRaw(entries, out);
    } else {
      out.write(entries.size(), countBits(k));
      writeSparse(entries, out);
    }
  }

  /** Rounds the entries in place to the values that a reader will decode. */
  void round(SparseVector entries) {
    if (entries.size() > 0) {
      values.round(entries);
    }
  }

  /** The most bits that {@link #writeCounted} takes for up to k entries. */
  long maxCountedBits(int k, int limit) {
    return countBits(limit) + maxBits(k);
  }

  /**
   * Writes rounded entries when there are usually far fewer than the limit. The count always comes
   * first, and replaces k in the choice between the raw and the sparse encoding.
   */
  void writeCounted(SparseVector entries, int limit, BitWriter out) {
    out.write(entries.size(), countBits(limit));
    if (entries.size() > 0 && maxBits(entries.size()) == rawBits()) {
      writeRaw(entries, out);
    } else {
      writeSparse(entries, out);
    }
  }

  private void writeRaw(SparseVector entries, BitWriter out) {
    int entry = 0;
    for (long i = 0; i < length; i++) {
      boolean sent = entry < entries.size() && entries.index(entry) == i;
      out.writeFloat(sent ? entries.value(entry++) : 0);
    }
  }

  private void writeSparse(SparseVector entries, BitWriter out) {
    if (entries.size() > 0) {
      RiceIndexCode.write(entries, out);
      values.write(entries, out);
    }
  }

  /** Reads entries. Allocates memory for them only if the frame is long enough to hold them. */
  void read(BitReader in, int k, SparseVector entries) {
    if (maxBits(k) == rawBits()) {
      readRaw(in, k, entries);
      return;
    }
    readSparse(in, readCount(in, k), k, entries);
  }

  /** Reads what {@link #writeCounted} wrote. */
  void readCounted(BitReader in, int limit, SparseVector entries) {
    int count = readCount(in, limit);
    if (count > 0 && maxBits(count) == rawBits()) {
      readRaw(in, count, entries);
    } else {
      readSparse(in, count, limit, entries);
    }
  }

  /** The reusable entries into which an addend of a sum is read. */
  SparseVector bufferFor(int addend) {
    if (decoded.size() == addend) {
      decoded.add(new SparseVector());
    }
    return decoded.get(addend);
  }

  /** The first {@code count} addends that were read into {@link #bufferFor}. */
  List<SparseVector> decoded(int count) {
    return decoded.subList(0, count);
  }

  private static int readCount(BitReader in, int k) {
    int count = (int) in.read(countBits(k));
    if (count > k) {
      throw tooManyEntries(k);
    }
    return count;
  }

  private void readSparse(BitReader in, int count, int k, SparseVector entries) {
    if (count > 0 && values.bits(count) + count > in.remainingBits()) {
      throw in.truncatedError();
    }
    entries.resetForAbout(count, k);
    if (count > 0) {
      RiceIndexCode.read(in, length, count, entries);
      values.read(in, entries);
    }
  }

  private void readRaw(BitReader in, int k, SparseVector entries) {
    if (rawBits() > in.remainingBits()) {
      throw in.truncatedError();
    }
    entries.resetForAbout(k, (int) Math.min(length, SparseVector.MAX_SIZE));
    for (long i = 0; i < length; i++) {
      float value = in.readFiniteFloat();
      if (value != 0) {
        if (entries.size() == k) {
          throw tooManyEntries(k);
        }
        entries.add(i, value);
      }
    }
  }

  private static CorruptFrameException tooManyEntries(int k) {
    return new CorruptFrameException(
        "the frame holds more than the " + k + " entries that its density allows");
  }
}
