package io.gradwire.compress.internal.codec.sparse;

import io.gradwire.compress.internal.kernel.SparseVector;
import io.gradwire.compress.internal.tensor.HalfFloats;

/**
 * Encodes the values of a sparse section. {@link #round} replaces each value by what a receiver
 * will decode, so that the sender can keep the difference in its residual.
 */
sealed interface SparseValueCode
    permits SparseValueCode.Fp32, SparseValueCode.Bf16, LogScaleValueCode {
  static SparseValueCode of(int bits) {
    return switch (bits) {
      case 32 -> new Fp32();
      case 16 -> new Bf16();
      default -> new LogScaleValueCode(bits);
    };
  }

  long bits(int count);

  void round(SparseVector entries);

  /** Writes the entries that were last rounded. */
  void write(SparseVector entries, BitWriter out);

  void read(BitReader in, SparseVector entries);

  /** Exact values. */
  final class Fp32 implements SparseValueCode {
    @Override
    public long bits(int count) {
      return 32L * count;
    }

    @Override
    public void round(SparseVector entries) {}

    @Override
    public void write(SparseVector entries, BitWriter out) {
      for (int i = 0; i < entries.size(); i++) {
        out.writeFloat(entries.value(i));
      }
    }

    @Override
    public void read(BitReader in, SparseVector entries) {
      for (int i = 0; i < entries.size(); i++) {
        entries.setValue(i, in.readFiniteFloat());
      }
    }
  }

  /** Values as bf16, which has the range of fp32. */
  final class Bf16 implements SparseValueCode {
    private static final float LARGEST = HalfFloats.LARGEST_BFLOAT16;

    @Override
    public long bits(int count) {
      return 16L * count;
    }

    @Override
    public void round(SparseVector entries) {
      for (int i = 0; i < entries.size(); i++) {
        float clamped = Math.max(-LARGEST, Math.min(LARGEST, entries.value(i)));
        entries.setValue(i, HalfFloats.fromBfloat16(HalfFloats.toBfloat16(clamped)));
      }
    }

    @Override
    public void write(SparseVector entries, BitWriter out) {
      for (int i = 0; i < entries.size(); i++) {
        out.write(Float.floatToRawIntBits(entries.value(i)) >>> 16, 16);
      }
    }

    @Override
    public void read(BitReader in, SparseVector entries) {
      for (int i = 0; i < entries.size(); i++) {
        entries.setValue(i, BitReader.requireFinite(HalfFloats.fromBfloat16((short) in.read(16))));
      }
    }
  }
}
