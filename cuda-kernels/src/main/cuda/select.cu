// Exact top-k, with the big arrays read once.
//
// The first pass, which may also update the momentum and the residual, marks the magnitudes above a
// floor in a mask of one bit an element, and counts the first digit of their keys. A radix selection
// then finds the k-th key, reading only the mask and the marked elements and unmarking those that
// drop out. Last, the survivors are counted, scanned and written in the order of their indexes.
// With a floor of zero that is plain radix selection, so a bad floor overflows nothing.
//
// A lane's word of the mask has 4 bits for each of its quads of a warp tile.
#include "recurrence.cuh"

constexpr int FIRST_SHIFT = 20;
constexpr int DIGIT_BITS = 10;
constexpr int BINS = 1 << (31 - FIRST_SHIFT);

// The state of a radix selection, initially all zeros.
struct Search {
  u64 histogram[BINS];
  u64 wanted;  // How many keys with this prefix to keep; at the end, how many ties.
  u64 prefix;  // The digits of the k-th key that are known so far.
};

struct Counts {
  u64 above;
  u64 ties;
};

INLINE void clearBins(u32* bins) {
  EACH(i, BINS / THREADS) bins[i * THREADS + threadIdx.x] = 0;
  __syncthreads();
}

INLINE void flushBins(const u32* bins, Search* search) {
  __syncthreads();
  EACH(i, BINS / THREADS) {
    int bin = i * THREADS + threadIdx.x;
    if (bins[bin] != 0) {
      atomicAdd(&search->histogram[bin], (u64)bins[bin]);
    }
  }
}

INLINE u32& wordOf(u32* mask, i64 tile) { return mask[tile / WARP_TILE * LANES + lane()]; }

// Marks and counts a quad's elements above the floor, and returns their bits of the mask word.
INLINE u32 mark(int round, Quad quad, float floor, u32* bins) {
  u32 marks = 0;
  EACH(c, 4) {
    if (fabsf(quad.at[c]) > floor) {
      marks |= 1u << c;
      atomicAdd(&bins[keyOf(quad.at[c]) >> FIRST_SHIFT], 1u);
    }
  }
  return marks << 4 * round;
}

KERNEL markAbove(View v, float floor, u32* mask, Search* search) {
  __shared__ u32 bins[BINS];
  clearBins(bins);
  Cursor in = cursorOn(v);
  EACH_WARP_TILE(tile, v.length) {
    u32 word = 0;
    readTile(in, tile, [&](int round, Quad quad) { word |= mark(round, quad, floor, bins); });
    wordOf(mask, tile) = word;
  }
  flushBins(bins, search);
}

// The compiler must assume that a store may alias a later load, so loads are batched by hand.
constexpr int BATCH = 2;

KERNEL accumulateAndMark(View gradient, float scale, float momentum, int nesterov, View velocity,
                         View residual, float floor, u32* mask, Search* search) {
  __shared__ u32 bins[BINS];
  clearBins(bins);
  Recurrence rule = {scale, momentum, nesterov != 0, velocity.runs > 0};
  Cursor inG = cursorOn(gradient);
  Cursor inU = cursorOn(velocity);
  Cursor inV = cursorOn(residual);
  EACH_WARP_TILE(tile, residual.length) {
    const float4* gs = plain<const float4>(inG, tile, WARP_TILE);
    float4* us = rule.hasVelocity ? plain<float4>(inU, tile, WARP_TILE) : nullptr;
    float4* vs = plain<float4>(inV, tile, WARP_TILE);
    u32 word = 0;
    if (gs && vs && (us || !rule.hasVelocity)) {
#pragma unroll 1
      for (int round = 0; round < ROUNDS; round += BATCH) {
        Quad g[BATCH], u[BATCH], v[BATCH];
        EACH(b, BATCH) {
          g[b] = quadOf(gs[quadIn(round + b)]);
          u[b] = us ? quadOf(us[quadIn(round + b)]) : Quad{};
          v[b] = quadOf(vs[quadIn(round + b)]);
        }
        EACH(b, BATCH) {
          advance(rule, g[b], u[b], v[b]);
          if (us) {
            us[quadIn(round + b)] = vectorOf(u[b]);
          }
          vs[quadIn(round + b)] = vectorOf(v[b]);
          word |= mark(round + b, v[b], floor, bins);
        }
      }
    } else {
#pragma unroll 1
      for (int round = 0; round < ROUNDS; round++) {
        i64 index = tile + 4 * quadIn(round);
        Quad g = loadQuad(inG, index);
        Quad u = loadQuad(inU, index);
        Quad v = loadQuad(inV, index);
        advance(rule, g, u, v);
        storeQuad(inU, index, u);
        storeQuad(inV, index, v);
        word |= mark(round, v, floor, bins);
      }
    }
    wordOf(mask, tile) = word;
  }
  flushBins(bins, search);
}

// A single block finds the next digit of the k-th key, and clears the histogram. With fewer than k
// candidates every digit is zero, so all candidates are selected.
KERNEL pickDigit(Search* search, int isFirst, int k) {
  __shared__ u64 totals[WARPS];
  constexpr int OWN = BINS / THREADS;
  u64 wanted = isFirst ? k : search->wanted;
  u64 prefix = search->prefix;
  int highest = BINS - 1 - OWN * threadIdx.x;
  u64 counts[OWN];
  u64 sum = 0;
  EACH(i, OWN) {
    counts[i] = search->histogram[highest - i];
    search->histogram[highest - i] = 0;
    sum += counts[i];
  }
  u64 above = sumBefore(sum, totals);
  EACH(i, OWN) {
    if (above < wanted && (wanted <= above + counts[i] || highest == i)) {
      search->wanted = wanted - above;
      search->prefix = prefix << DIGIT_BITS | (highest - i);
    }
    above += counts[i];
  }
}

// Calls visit(bit, index, value) for each marked element of a mask word. All lanes load their next
// marked quad together, so a sparse mask costs a warp about one load, and a dense one coalesces.
template <class Visit>
INLINE void eachMarked(Cursor& in, i64 tile, u32 word, Visit visit) {
#pragma unroll 1
  while (word != 0) {
    int round = (__ffs(word) - 1) / 4;
    i64 index = tile + 4 * quadIn(round);
    Quad quad = loadQuad(in, index);
    EACH(c, 4) {
      if (word >> (4 * round + c) & 1) {
        visit(4 * round + c, index + c, quad.at[c]);
      }
    }
    word &= ~(0xfu << 4 * round);
  }
}

// Unmarks the keys whose bits from `shift` up are below the prefix, and visits the rest.
template <class Visit>
INLINE void sift(Cursor& in, i64 tile, u32* mask, u32 prefix, int shift, Visit visit) {
  u32 word = wordOf(mask, tile);
  u32 dropped = 0;
  eachMarked(in, tile, word, [&](int bit, i64, float value) {
    if (keyOf(value) >> shift < prefix) {
      dropped |= 1u << bit;
    } else {
      visit(keyOf(value), keyOf(value) >> shift == prefix);
    }
  });
  if (dropped != 0) {
    wordOf(mask, tile) = word & ~dropped;
  }
}

// Builds the histogram of the digit at `shift`, over the keys that start with the prefix.
KERNEL countDigit(View v, int shift, u32* mask, Search* search) {
  __shared__ u32 bins[BINS];
  clearBins(bins);
  Cursor in = cursorOn(v);
  u32 prefix = (u32)search->prefix;
  EACH_WARP_TILE(tile, v.length) {
    sift(in, tile, mask, prefix, shift + DIGIT_BITS, [&](u32 key, bool open) {
      if (open) {
        atomicAdd(&bins[key >> shift & ((1 << DIGIT_BITS) - 1)], 1u);
      }
    });
  }
  flushBins(bins, search);
}

// The remaining kernels must keep index order, so each warp takes a part of `span` consecutive
// elements.
#define EACH_PART(part, span, length) \
  for (i64 part = warpIndex(); part * (span) < (length); part += warpCount())

#define EACH_TILE_OF(tile, part, span, length)                                    \
  for (i64 tile = (part) * (span); tile < least((length), ((part) + 1) * (span)); \
       tile += WARP_TILE)

KERNEL countSurvivors(View v, i64 span, u32* mask, const Search* search, Counts* counts) {
  Cursor in = cursorOn(v);
  u32 threshold = (u32)search->prefix;
  EACH_PART(part, span, v.length) {
    u32 above = 0;
    u32 ties = 0;
    EACH_TILE_OF(tile, part, span, v.length) {
      sift(in, tile, mask, threshold, 0, [&](u32, bool tie) {
        above += !tie;
        ties += tie;
      });
    }
    Counts sum = {groupSum(above), groupSum(ties)};
    if (lane() == 0) {
      counts[part] = sum;
    }
  }
}

// A single block replaces each part's counts with their exclusive prefix sums, and writes the
// number of selected entries to *found.
KERNEL scanCounts(Counts* counts, int parts, const Search* search, int k, i64* found) {
  __shared__ u64 totals[2][WARPS];
  int each = (parts + THREADS - 1) / THREADS;
  int from = each * threadIdx.x;
  int to = least(parts, from + each);
  Counts sum = {};
  for (int part = from; part < to; part++) {
    sum.above += counts[part].above;
    sum.ties += counts[part].ties;
  }
  sum = {sumBefore(sum.above, totals[0]), sumBefore(sum.ties, totals[1])};
  for (int part = from; part < to; part++) {
    Counts own = counts[part];
    counts[part] = sum;
    sum = {sum.above + own.above, sum.ties + own.ties};
  }
  if (threadIdx.x == THREADS - 1) {
    *found = least<u64>(k, sum.above + least(sum.ties, search->wanted));
  }
}

// Ranks the set bits of a warp's words in the order of their elements. Each round is counted in a
// byte, which its 128 elements cannot overflow, so one scan serves all rounds.
struct Ranks {
  u32 word;
  u64 inLowerLanes;
  u64 inAllLanes;
};

INLINE Ranks rank(u32 word) {
  u64 own = 0;
  EACH(round, ROUNDS) own |= (u64)__popc(word >> 4 * round & 0xf) << 8 * round;
  u64 upToHere = warpScan(own);
  return {word, upToHere - own, __shfl_sync(ALL_LANES, upToHere, LANES - 1)};
}

INLINE u32 sumOfBytes(u64 bytes) {
  constexpr u64 EVEN = 0x00ff00ff00ff00ffull;
  return (u32)(((bytes & EVEN) + (bytes >> 8 & EVEN)) * 0x0001000100010001ull >> 48);
}

INLINE u32 before(Ranks ranks, int bit) {
  int round = bit / 4;
  return sumOfBytes(ranks.inAllLanes & ((1ull << 8 * round) - 1)) +
         (u32)(ranks.inLowerLanes >> 8 * round & 0xff) +
         __popc((ranks.word & ((1u << bit) - 1)) >> 4 * round);
}

KERNEL writeSurvivors(View v, i64 span, u32* mask, const Search* search, const Counts* counts,
                      int k, i64* indexes, float* values) {
  Cursor in = cursorOn(v);
  u32 threshold = (u32)search->prefix;
  u64 tiesWanted = search->wanted;
  EACH_PART(part, span, v.length) {
    Counts earlier = counts[part];
    EACH_TILE_OF(tile, part, span, v.length) {
      u32 word = wordOf(mask, tile);
      if (__ballot_sync(ALL_LANES, word != 0) == 0) {
        continue;
      }
      u32 tied = 0;
      eachMarked(in, tile, word, [&](int bit, i64, float value) {
        tied |= (u32)(keyOf(value) == threshold) << bit;
      });
      Ranks above = rank(word & ~tied);
      Ranks ties = rank(tied);
      eachMarked(in, tile, word, [&](int bit, i64 index, float value) {
        u64 tiesBefore = earlier.ties + before(ties, bit);
        u64 place = earlier.above + before(above, bit) + least(tiesBefore, tiesWanted);
        if ((keyOf(value) != threshold || tiesBefore < tiesWanted) && place < (u64)k) {
          indexes[place] = index;
          values[place] = value;
        }
      });
      earlier.above += sumOfBytes(above.inAllLanes);
      earlier.ties += sumOfBytes(ties.inAllLanes);
    }
  }
}
