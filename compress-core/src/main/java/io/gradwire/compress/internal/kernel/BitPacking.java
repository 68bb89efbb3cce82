package io.gradwire.compress.internal.kernel;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteOrder;

/**
 * Packs quantized levels into fields of 4, 2 or 1 bits and back, eight at a time. Both arrays must
 * have 8 spare bytes at their ends, which may be read and overwritten.
 */
final class BitPacking {
  static final VarHandle LONGS =
      MethodHandles.byteArrayViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);
  static final VarHandle INTS =
      MethodHandles.byteArrayViewVarHandle(int[].class, ByteOrder.LITTLE_ENDIAN);
  private static final VarHandle SHORTS =
      MethodHandles.byteArrayViewVarHandle(short[].class, ByteOrder.LITTLE_ENDIAN);
  private static final long ONES = 0x0101010101010101L;

  private static final long EVEN_BYTES = 0x00ff00ff00ff00ffL;
  private static final long EVEN_SHORTS = 0x0000ffff0000ffffL;

  private BitPacking() {}

  /**
   * Keeps the low bits of each level, or for 1 bit its sign. The last byte is filled with zeros.
   */
  static void pack(byte[] levels, int n, int bits, byte[] out, int at) {
    LONGS.set(levels, n, 0L);
    int groups = (n + 7) / 8;
    if (bits == 4) {
      for (int g = 0; g < groups; g++) {
        long x = (long) LONGS.get(levels, 8 * g) & (0x0f * ONES);
        x = (x | (x >>> 4)) & 0x00ff00ff00ff00ffL;
        x = (x | (x >>> 8)) & 0x0000ffff0000ffffL;
        INTS.set(out, at + 4 * g, (int) (x | (x >>> 16)));
      }
    } else if (bits == 2) {
      for (int g = 0; g < groups; g++) {
        long x = (long) LONGS.get(levels, 8 * g) & (0x03 * ONES);
        x = (x | (x >>> 6)) & 0x000f000f000f000fL;
        x = (x | (x >>> 12)) & 0x000000ff000000ffL;
        SHORTS.set(out, at + 2 * g, (short) (x | (x >>> 24)));
      }
    } else {
      for (int g = 0; g < groups; g++) {
        long x = ((long) LONGS.get(levels, 8 * g) >>> 7) & ONES;
        out[at + g] = (byte) ((x * 0x0102040810204080L) >>> 56);
      }
    }
  }

  /** Packs unsigned fields of any width up to 8 bits, by closing the gaps in pairs. */
  static void packFields(byte[] fields, int n, int bits, byte[] out, int at) {
    LONGS.set(fields, n, 0L);
    for (int g = 0; g < (n + 7) / 8; g++) {
      long x = (long) LONGS.get(fields, 8 * g);
      x = (x & EVEN_BYTES) | (((x >>> 8) & EVEN_BYTES) << bits);
      x = (x & EVEN_SHORTS) | (((x >>> 16) & EVEN_SHORTS) << (2 * bits));
      LONGS.set(out, at + bits * g, (x & 0xffffffffL) | ((x >>> 32) << (4 * bits)));
    }
  }

  static void unpackFields(byte[] in, int at, int bits, byte[] fields, int n) {
    long four = (1L << (4 * bits)) - 1;
    long twos = ((1L << (2 * bits)) - 1) * 0x0000000100000001L;
    long singles = ((1L << bits) - 1) * 0x0001000100010001L;
    for (int g = 0; g < (n + 7) / 8; g++) {
      long x = (long) LONGS.get(in, at + bits * g);
      x = (x & four) | (((x >>> (4 * bits)) & four) << 32);
      x = (x & twos) | (((x >>> (2 * bits)) & twos) << 16);
      LONGS.set(fields, 8 * g, (x & singles) | (((x >>> bits) & singles) << 8));
    }
  }

  /**
   * Undoes {@link #pack}. Each multiplication spreads a field's top bit over the rest of its byte.
   */
  static void unpack(byte[] in, int at, int bits, byte[] levels, int n) {
    int groups = (n + 7) / 8;
    if (bits == 4) {
      for (int g = 0; g < groups; g++) {
        long x = Integer.toUnsignedLong((int) INTS.get(in, at + 4 * g));
        x = (x | (x << 16)) & 0x0000ffff0000ffffL;
        x = (x | (x << 8)) & 0x00ff00ff00ff00ffL;
        x = (x | (x << 4)) & (0x0f * ONES);
        LONGS.set(levels, 8 * g, x | ((x & (0x08 * ONES)) * 0x1e));
      }
    } else if (bits == 2) {
      for (int g = 0; g < groups; g++) {
        long x = Short.toUnsignedLong((short) SHORTS.get(in, at + 2 * g));
        x = (x | (x << 24)) & 0x000000ff000000ffL;
        x = (x | (x << 12)) & 0x000f000f000f000fL;
        x = (x | (x << 6)) & (0x03 * ONES);
        LONGS.set(levels, 8 * g, x | ((x & (0x02 * ONES)) * 0x7e));
      }
    } else {
      for (int g = 0; g < groups; g++) {
        long x = (Byte.toUnsignedLong(in[at + g]) * ONES) & 0x8040201008040201L;
        x = ((x + 0x7f * ONES) >>> 7) & ONES;
        LONGS.set(levels, 8 * g, (x * 0xfe) | ONES);
      }
    }
  }
}
