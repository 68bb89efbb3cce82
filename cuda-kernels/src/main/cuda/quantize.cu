// Quantization with error feedback, and the sum of quantized ranges. BlockQuantizer.java defines
// the results, and Quantizer.java the byte format. A launch covers fewer than 2^31 elements, and
// its encoded bytes are padded to a multiple of 16.
#include "octet.cuh"

// The ordinals of Quantizer.Format.
enum Format { FP16, BF16, INT8, INT4, INT2, SIGN };

constexpr float TINY = 0x1p-100f;
constexpr float LIFT = 0x1p64f;
constexpr float UNITS = 0x1p14f;
constexpr int STEP_BYTES = 4;

INLINE int typeOf(int format) { return format == FP16 ? FLOAT16 : BFLOAT16; }
INLINE int bitsIn(int format) { return 8 >> (format - INT8); }
INLINE int highestIn(int format) { return (1 << (bitsIn(format) - 1)) - 1; }
INLINE int lowestIn(int format) { return format == INT2 ? -2 : -highestIn(format); }
INLINE u32 bytesOfBlock(int format, u32 block) { return STEP_BYTES + block / 8 * bitsIn(format); }

// Loads the values to encode: scale * x, plus the residual if there is one.
INLINE Octet loadInput(Cursor& x, float scale, Cursor& residual, i64 index) {
  Octet octet = loadOctet(x, index);
  Octet kept = loadOctet(residual, index);
  EACH(c, 8) {
    float value = scale == 1 ? octet.at[c] : times(scale, octet.at[c]);
    octet.at[c] = residual.view.runs > 0 ? add(kept.at[c], value) : value;
  }
  return octet;
}

KERNEL encodeHalves(View x, float scale, View residual, int format, uint4* out) {
  Cursor in = cursorOn(x);
  Cursor kept = cursorOn(residual);
  int type = typeOf(format);
  for (i64 index = 8 * threadIndex(); index < x.length; index += 8 * threadCount()) {
    Octet octet = loadInput(in, scale, kept, index);
    u32 words[4] = {};
    EACH(c, 8) {
      u32 half = narrow(residual.runs > 0 ? fit(octet.at[c], type) : octet.at[c], type);
      words[c / 2] |= half << 16 * (c % 2);
      octet.at[c] = __fsub_rn(octet.at[c], widen(half, type));
    }
    out[index / 8] = make_uint4(words[0], words[1], words[2], words[3]);
    storeOctet(kept, index, octet);
  }
}

// Returns a block's quantization step, from the keys of its largest positive and negative values.
INLINE float levelStep(int format, int positive, int negative, bool unclipped) {
  float largest = floatOf(most(positive, negative));
  float reach = (float)-lowestIn(format);
  float step = over(largest, reach);
  if (step < LEAST_NORMAL && times(step, reach) < largest) {
    step = floatOf(bitsOf(step) + 1);
  } else if (!isFinite(times(step, reach))) {
    step = floatOf(bitsOf(step) - 1);
  }
  if (format != INT2) {
    return step;
  }
  if (unclipped) {
    step = least(LARGEST_FLOAT / 2, most(step, floatOf(least(positive, negative))));
  }
  return positive >= negative ? floatOf(bitsOf(step) | SIGN_BIT) : step;
}

INLINE u64 splitMix(u64 seed, u64 index) {
  u64 z = seed + (index + 1) * 0x9e3779b97f4a7c15ull;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
  z = (z ^ z >> 27) * 0x94d049bb133111ebull;
  return z ^ z >> 31;
}

INLINE float dither(u64 random) {
  return __fsub_rn(floatOf(0x3f800040u | ((u32)random & 0xffff) << 7), 1.5f);
}

// Returns an octet's packed fields, and replaces its values with the quantization errors. `index`
// is the octet's position in the whole encoded range.
INLINE u64 encodeOctet(Octet& octet, float step, int format, bool stochastic, u64 seed, i64 index) {
  bool silent = step == 0 || isNan(step);
  float lift = fabsf(step) >= TINY ? 1 : LIFT;
  float factor = over(1, times(step, lift));
  u64 random[2] = {};
  if (stochastic) {
    EACH(half, 2) random[half] = splitMix(seed, index / 4 + half);
  }
  int bits = bitsIn(format);
  u64 fields = 0;
  EACH(c, 8) {
    int level = 0;
    if (!silent && format == SIGN) {
      level = octet.at[c] < 0 ? -1 : 1;
    } else if (!silent) {
      float scaled = times(times(octet.at[c], lift), factor);
      scaled = stochastic ? add(scaled, dither(random[c / 4] >> 16 * (c % 4))) : scaled;
      level = least(highestIn(format), most(lowestIn(format), nearest(scaled)));
    }
    u32 field = format == SIGN ? level < 0 : level & ((1 << bits) - 1);
    fields |= (u64)field << bits * c;
    octet.at[c] = __fsub_rn(octet.at[c], times((float)level, step));
  }
  return fields;
}

// With b bits per field an octet takes b bytes, which are aligned to b bytes, or to 4 if b is 8.
INLINE void storeFields(u8* at, int bytes, u64 fields) {
  if (bytes >= 4) {
    ((u32*)at)[0] = (u32)fields;
    if (bytes == 8) {
      ((u32*)at)[1] = (u32)(fields >> 32);
    }
  } else if (bytes == 2) {
    *(u16*)at = (u16)fields;
  } else {
    *at = (u8)fields;
  }
}

INLINE u64 loadFields(const u8* at, int bytes) {
  if (bytes >= 4) {
    return ((const u32*)at)[0] | (bytes == 8 ? (u64)((const u32*)at)[1] << 32 : 0);
  }
  return bytes == 2 ? *(const u16*)at : *at;
}

INLINE float loadStep(const u8* at) {
  if ((u64)at % 4 == 0) {
    return *(const float*)at;
  }
  return floatOf(at[0] | at[1] << 8 | at[2] << 16 | (u32)at[3] << 24);
}

OUTLINE Octet loadInputAgain(View x, float scale, View residual, i64 index) {
  Cursor in = cursorOn(x);
  Cursor kept = cursorOn(residual);
  return loadInput(in, scale, kept, index);
}

// Each quantization block is handled by `width` adjacent lanes. A block of up to 256 elements stays
// in their registers; the rest of a longer one is read again, from the cache. `first` is the
// position of this launch in the whole encoded range.
KERNEL encodeLevels(View x, float scale, View residual, int format, u32 block, int width,
                    int stochastic, u64 seed, i64 first, u8* out) {
  Cursor in = cursorOn(x);
  Cursor kept = cursorOn(residual);
  int together = LANES / width;
  int own = lane() % width * 8;
  for (i64 base = warpIndex() * together; base * block < x.length; base += warpCount() * together) {
    i64 number = base + lane() / width;
    i64 start = number * block;
    int count = (int)least<i64>(block, x.length - start);
    Octet held = own < count ? loadInput(in, scale, kept, start + own) : Octet{};
    auto eachOctet = [&](auto visit) {
#pragma unroll 1
      for (int i = own; i < count; i += 8 * width) {
        visit(i, i == own ? held : loadInputAgain(x, scale, residual, start + i));
      }
    };

    int positive = 0;
    int negative = 0;
    eachOctet([&](int, Octet octet) {
      EACH(c, 8) {
        positive = most(positive, (int)bitsOf(octet.at[c]));
        negative = most(negative, (int)(bitsOf(octet.at[c]) ^ SIGN_BIT));
      }
    });
    positive = groupMax(positive, width);
    negative = groupMax(negative, width);
    float largest = floatOf(most(positive, negative));

    float step;
    if (format == SIGN) {
      float lift = largest < TINY ? LIFT : 1;
      float factor = over(UNITS, times(largest, lift));
      u32 units = 0;
      eachOctet([&](int, Octet octet) {
        EACH(c, 8) units += nearest(times(times(fabsf(octet.at[c]), lift), factor));
      });
      step = times(largest, over((float)groupSum(units, width), times(UNITS, (float)count)));
    } else {
      step = levelStep(format, positive, negative, stochastic && residual.runs == 0);
    }
    step = largest == 0 ? 0 : isFinite(largest) ? step : floatOf(NAN_BITS);

    u8* bytes = out + number * bytesOfBlock(format, block);
    eachOctet([&](int i, Octet octet) {
      if (i == 0) {
        EACH(b, STEP_BYTES) bytes[b] = (u8)(bitsOf(step) >> 8 * b);
      }
      u64 fields = encodeOctet(octet, step, format, stochastic, seed, first + start + i);
      storeFields(bytes + STEP_BYTES + i / 8 * bitsIn(format), bitsIn(format), fields);
      storeOctet(kept, start + i, octet);
    });
  }
}

INLINE Octet decodeHalves(const u8* run, int format, u32 index) {
  uint4 loaded = ((const uint4*)run)[index / 8];
  u32 words[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
  Octet octet;
  EACH(c, 8) octet.at[c] = widen((u16)(words[c / 2] >> 16 * (c % 2)), typeOf(format));
  return octet;
}

INLINE Octet decodeLevels(const u8* block, int format, u32 inside) {
  int bits = bitsIn(format);
  float step = loadStep(block);
  u64 fields = loadFields(block + STEP_BYTES + inside / 8 * bits, bits);
  Octet octet;
  EACH(c, 8) {
    // The arithmetic right shift sign-extends the field, so a one-bit field reads as 0 or -1.
    int level = (int)((u32)(fields >> bits * c) << (32 - bits)) >> (32 - bits);
    octet.at[c] = times((float)(format == SIGN ? level | 1 : level), step);
  }
  return octet;
}

// The encoded addends lie `stride` bytes apart. The sum stays in registers and is written once.
KERNEL sumQuantized(const u8* runs, i64 stride, const float* coefficients, int count, float divisor,
                    int format, u32 block, View out) {
  Cursor to = cursorOn(out);
  for (i64 index = 8 * threadIndex(); index < out.length; index += 8 * threadCount()) {
    u32 number = (u32)index / block;
    u32 inside = (u32)index - number * block;
    Octet sum = {};
#pragma unroll 1
    for (int t = 0; t < count; t++) {
      const u8* run = runs + t * stride;
      Octet term = format < INT8
                       ? decodeHalves(run, format, (u32)index)
                       : decodeLevels(run + number * bytesOfBlock(format, block), format, inside);
      float coefficient = coefficients[t];
      EACH(c, 8) sum.at[c] = add(sum.at[c], times(coefficient, term.at[c]));
    }
    EACH(c, 8) sum.at[c] = finish(sum.at[c], divisor);
    storeOctet(to, index, sum);
  }
}
