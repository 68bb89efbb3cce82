// Quantizes activations and their deltas. ActivationQuantizer.java defines the results, and
// ActivationQuantizationFormat.java the byte format. A launch covers fewer than 2^31 elements, and
// its encoded bytes are padded to a multiple of 16.
#include "octet.cuh"

constexpr int HEADER_BYTES = 4;
constexpr int LIMIT_KEY = 0x7e000000;
constexpr float TWO_BIT_REACH = 0.625f;

struct Levels {
  float minimum;
  float step;
};

INLINE u32 bytesOfDeltas(int bits, u32 block) { return HEADER_BYTES + block / 8 * bits; }

// Rounds a magnitude up to the next bf16 value.
INLINE float upToBfloat16(u32 key) { return floatOf((key + 0xffff) & 0xffff0000u); }

INLINE Levels levelsFor(int positive, int negative, int bits, float reach) {
  if (most(positive, negative) >= LIMIT_KEY) {
    return {floatOf(NAN_BITS), floatOf(NAN_BITS)};
  }
  float below = upToBfloat16(bitsOf(times(floatOf(negative), reach)));
  float range = add(times(floatOf(positive), reach), below);
  float step = upToBfloat16(bitsOf(over(range, (float)((1 << bits) - 1))));
  return step < 0x1p-100f ? Levels{} : Levels{floatOf(bitsOf(below) | SIGN_BIT), step};
}

// Decodes eight packed fields, adds them to `sum`, and stores the result.
INLINE void addFields(Octet sum, Levels levels, u64 fields, int bits, Cursor& out, i64 index) {
  EACH(c, 8) {
    float field = (float)((u32)(fields >> bits * c) & ((1 << bits) - 1));
    float value = add(levels.minimum, times(field, levels.step));
    sum.at[c] = fit(finish(add(sum.at[c], value), 1), out.view.type);
  }
  storeOctet(out, index, sum);
}

// Each quantization block is handled by `width` adjacent lanes, and stays in their registers.
KERNEL encodeDelta(View x, View base, int bits, u32 block, int width, u8* out) {
  Cursor in = cursorOn(x);
  Cursor kept = cursorOn(base);
  int together = LANES / width;
  float reach = base.length > 0 && bits == 2 ? TWO_BIT_REACH : 1;
  u32 own = lane() % width * 8;
  for (i64 first = warpIndex() * together; first * block < x.length; first += warpCount() * together) {
    i64 number = first + lane() / width;
    i64 index = own < block ? number * block + own : x.length;
    Octet change = loadOctet(in, index);
    Octet old = loadOctet(kept, index);
    int positive = 0;
    int negative = 0;
    EACH(c, 8) {
      change.at[c] = __fsub_rn(change.at[c], old.at[c]);
      positive = most(positive, (int)bitsOf(change.at[c]));
      negative = most(negative, (int)(bitsOf(change.at[c]) ^ SIGN_BIT));
    }
    positive = groupMax(positive, width);
    Levels levels = levelsFor(positive, groupMax(negative, width), bits, reach);
    if (index < x.length) {
      float factor = over(1, levels.step);
      u64 fields = 0;
      EACH(c, 8) {
        int field = nearest(times(__fsub_rn(change.at[c], levels.minimum), factor));
        bool counts = levels.step > 0 && index + c < x.length;
        fields |= (u64)(counts ? least((1 << bits) - 1, most(0, field)) : 0) << bits * c;
      }
      u8* bytes = out + number * bytesOfDeltas(bits, block);
      if (own == 0) {
        u32 header = bitsOf(levels.minimum) >> 16 | bitsOf(levels.step);
        EACH(b, HEADER_BYTES) bytes[b] = (u8)(header >> 8 * b);
      }
      for (int b = 0; b < bits; b++) {
        bytes[HEADER_BYTES + own / 8 * bits + b] = (u8)(fields >> 8 * b);
      }
      addFields(old, levels, fields, bits, kept, index);
    }
  }
}

KERNEL decodeDelta(const u8* run, int bits, u32 block, int adds, View out) {
  Cursor to = cursorOn(out);
  for (i64 index = 8 * threadIndex(); index < out.length; index += 8 * threadCount()) {
    u32 number = (u32)index / block;
    const u8* bytes = run + number * bytesOfDeltas(bits, block);
    Levels levels = {widen(bytes[0] | bytes[1] << 8, BFLOAT16), widen(bytes[2] | bytes[3] << 8, BFLOAT16)};
    bytes += HEADER_BYTES + ((u32)index - number * block) / 8 * bits;
    u64 fields = 0;
    for (int b = 0; b < bits; b++) {
      fields |= (u64)bytes[b] << 8 * b;
    }
    addFields(adds ? loadOctet(to, index) : Octet{}, levels, fields, bits, to, index);
  }
}
