package io.gradwire.compress.internal.frame;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.internal.kernel.Selection;

/**
 * The piece of a frame that holds at most k entries of a range of {@code length} elements.
 *
 * <pre>
 * sparse:  | count | indexes (RiceCode) | values (ValueCode) |    the last two if count &gt; 0
 * raw:     | length x fp32, zero where nothing is sent       |
 * </pre>
 *
 * It is raw exactly when the sparse form could be as large, which both ends can work out. The form
 * changes no value.
 */
public final class Section {
  private final long length;
  private final ValueCode values;

  public Section(long length, int valueBits) {
    this.length = length;
    values = ValueCode.of(valueBits);
  }

  public long maxBits(int k) {
    return Math.min(rawBits(), countBits(k) + RiceCode.maxBits(length, k) + values.bits(k));
  }

  private long rawBits() {
    return length * Float.SIZE;
  }

  private static int countBits(int k) {
    return Integer.SIZE - Integer.numberOfLeadingZeros(k);
  }

  /** Writes the entries, and leaves them rounded as they will be read. */
  public void write(Selection entries, int k, BitWriter out) {
    if (entries.size() > 0) {
      values.round(entries);
    }
    if (maxBits(k) == rawBits()) {
      int entry = 0;
      for (long i = 0; i < length; i++) {
        boolean sent = entry < entries.size() && entries.index(entry) == i;
        out.writeFloat(sent ? entries.value(entry++) : 0);
      }
      return;
    }
    out.write(entries.size(), countBits(k));
    if (entries.size() > 0) {
      RiceCode.write(entries, out);
      values.write(entries, out);
    }
  }

  /** Reads entries. Their memory is claimed only if the frame is long enough to hold them. */
  public void read(BitReader in, int k, Selection entries) {
    if (maxBits(k) == rawBits()) {
      readRaw(in, k, entries);
      return;
    }
    int count = (int) in.read(countBits(k));
    if (count > k) {
      throw tooMany(k);
    }
    if (count > 0 && values.bits(count) + count > in.remainingBits()) {
      throw in.cutOff();
    }
    // Room for k where that is plausible, so that counts which wander allocate nothing.
    entries.reset((int) Math.min(k, 2L * count + 1024));
    if (count > 0) {
      RiceCode.read(in, length, count, entries);
      values.read(in, entries);
    }
  }

  private void readRaw(BitReader in, int k, Selection entries) {
    if (rawBits() > in.remainingBits()) {
      throw in.cutOff();
    }
    entries.reset(k);
    for (long i = 0; i < length; i++) {
      float value = in.readFiniteFloat();
      if (value != 0) {
        if (entries.size() == k) {
          throw tooMany(k);
        }
        entries.add(i, value);
      }
    }
  }

  private static CorruptFrameException tooMany(int k) {
    return new CorruptFrameException(
        "the frame holds more than the " + k + " entries that its density allows");
  }
}
