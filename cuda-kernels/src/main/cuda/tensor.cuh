// Tensor access for kernels. A tensor is a sequence of contiguous memory segments (Run), of any
// type and alignment, so one launch covers it however many arrays the model keeps it in.
#pragma once

#include "numbers.cuh"

// A segment, which holds the elements from the previous segment's end up to `end`. `origin` is the
// address that element 0 would have.
struct Run {
  i64 end;
  u64 origin;
};

// With one segment, `address` points to the elements; with more, to a table of segments. A view
// with no segments stands for an absent tensor.
struct View {
  u64 address;
  i64 length;
  int runs;
  int type;
};

struct Quad {
  float at[4];
};

#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)

template <class T>
INLINE T* pointer(u64 address) { return (T*)__cvta_global_to_generic(address); }

INLINE Quad quadOf(float4 v) { return {{v.x, v.y, v.z, v.w}}; }
INLINE float4 vectorOf(Quad q) { return make_float4(q.at[0], q.at[1], q.at[2], q.at[3]); }

// A view, with the segment that this thread accessed last.
struct Cursor {
  View view;
  i64 from;
  i64 to;
  u64 origin;
};

INLINE Cursor cursorOn(View view) { return {view, 0, view.runs == 1 ? view.length : 0, view.address}; }

// Returns the address of an element. The index must be in bounds.
INLINE u64 seek(Cursor& cursor, i64 index) {
  if (index < cursor.from || index >= cursor.to) {
    const Run* runs = pointer<const Run>(cursor.view.address);
    int low = 0;
    for (int high = cursor.view.runs - 1; low < high;) {
      int middle = (low + high) / 2;
      if (runs[middle].end <= index) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    cursor.from = low == 0 ? 0 : runs[low - 1].end;
    cursor.to = runs[low].end;
    cursor.origin = runs[low].origin;
  }
  return cursor.origin + (cursor.view.type == FLOAT32 ? 4 * index : 2 * index);
}

// Returns a direct pointer to a range if it is fp32, in one segment and aligned for T; otherwise
// null. The range must start inside the tensor.
template <class T>
INLINE T* plain(Cursor& cursor, i64 index, i64 count) {
  u64 address = seek(cursor, index);
  bool fits = cursor.view.type == FLOAT32 && index + count <= cursor.to && address % sizeof(T) == 0;
  return fits ? pointer<T>(address) : nullptr;
}

INLINE float load(Cursor& cursor, i64 index) {
  u64 address = seek(cursor, index);
  int type = cursor.view.type;
  return type == FLOAT32 ? *pointer<float>(address) : widen(*pointer<u16>(address), type);
}

INLINE void store(Cursor& cursor, i64 index, float value) {
  u64 address = seek(cursor, index);
  if (cursor.view.type == FLOAT32) {
    *pointer<float>(address) = value;
  } else {
    *pointer<u16>(address) = (u16)narrow(value, cursor.view.type);
  }
}

// The slow paths are not inlined, which keeps the loops short. Past the end of a tensor, loads
// return zero and stores do nothing.
OUTLINE float loadAnywhere(View view, i64 index) {
  Cursor cursor = cursorOn(view);
  return index < view.length ? load(cursor, index) : 0;
}

OUTLINE void storeAnywhere(View view, i64 index, float value) {
  Cursor cursor = cursorOn(view);
  if (index < view.length) {
    store(cursor, index, value);
  }
}

OUTLINE float4 loadApart(View view, i64 index) {
  Quad quad;
  EACH(c, 4) quad.at[c] = loadAnywhere(view, index + c);
  return vectorOf(quad);
}

OUTLINE void storeApart(View view, i64 index, float4 values) {
  Quad quad = quadOf(values);
  EACH(c, 4) storeAnywhere(view, index + c, quad.at[c]);
}

// Loads four elements, with a single load if their address is aligned.
INLINE Quad loadQuad(Cursor& cursor, i64 index) {
  if (index >= cursor.view.length) {
    return {};
  }
  u64 address = seek(cursor, index);
  int type = cursor.view.type;
  if (index + 4 > cursor.to) {
    return quadOf(loadApart(cursor.view, index));
  }
  Quad quad;
  if (type != FLOAT32) {
    u64 halves = 0;
    if (address % 8 == 0) {
      halves = *pointer<u64>(address);
    } else {
      EACH(c, 4) halves |= (u64)pointer<u16>(address)[c] << 16 * c;
    }
    EACH(c, 4) quad.at[c] = widen((u16)(halves >> 16 * c), type);
  } else if (address % 16 == 0) {
    quad = quadOf(*pointer<float4>(address));
  } else {
    EACH(c, 4) quad.at[c] = pointer<float>(address)[c];
  }
  return quad;
}

INLINE void storeQuad(Cursor& cursor, i64 index, Quad quad) {
  if (index >= cursor.view.length) {
    return;
  }
  u64 address = seek(cursor, index);
  int type = cursor.view.type;
  if (index + 4 > cursor.to) {
    storeApart(cursor.view, index, vectorOf(quad));
  } else if (type != FLOAT32) {
    u64 halves = 0;
    EACH(c, 4) halves |= (u64)narrow(quad.at[c], type) << 16 * c;
    if (address % 8 == 0) {
      *pointer<u64>(address) = halves;
    } else {
      EACH(c, 4) pointer<u16>(address)[c] = (u16)(halves >> 16 * c);
    }
  } else if (address % 16 == 0) {
    *pointer<float4>(address) = vectorOf(quad);
  } else {
    EACH(c, 4) pointer<float>(address)[c] = quad.at[c];
  }
}

// A grid-stride loop in which adjacent threads take adjacent quads.
#define EACH_QUAD(index, length) \
  for (i64 index = 4 * threadIndex(); index < (length); index += 4 * threadCount())

// Streaming kernels give each warp one tile at a time, as ROUNDS rounds of one quad per lane. That
// keeps many loads in flight.
constexpr int ROUNDS = 8;
constexpr int WARP_TILE = ROUNDS * LANES * 4;

#define EACH_WARP_TILE(tile, length) \
  for (i64 tile = warpIndex() * WARP_TILE; tile < (length); tile += warpCount() * WARP_TILE)

// The index of this lane's quad in a round, counted in quads from the tile's start.
INLINE int quadIn(int round) { return round * LANES + lane(); }

// Calls visit(round, quad) with this lane's quads of a tile.
template <class Visit>
INLINE void readTile(Cursor& cursor, i64 tile, Visit visit) {
  if (const float4* quads = plain<const float4>(cursor, tile, WARP_TILE)) {
    float4 loaded[ROUNDS];
    EACH(round, ROUNDS) loaded[round] = quads[quadIn(round)];
    EACH(round, ROUNDS) visit(round, quadOf(loaded[round]));
  } else {
#pragma unroll 1
    for (int round = 0; round < ROUNDS; round++) {
      visit(round, loadQuad(cursor, tile + 4 * quadIn(round)));
    }
  }
}
