package io.gradwire.cuda.internal;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Recurrence;
import io.gradwire.compress.internal.kernel.Selection;
import org.jspecify.annotations.Nullable;

/** Launches the top-k kernels of select.cu, and the kernel that masks the selected entries. */
final class CudaSelection {
  private static final int WARP_TILE = 1024;
  private static final int WARPS = Program.THREADS / 32;
  private static final int DIGIT_BITS = 10;
  private static final long SEARCH_BYTES = (2048 + 2) * Long.BYTES;
  private static final int COUNTS_BYTES = 2 * Long.BYTES;
  private static final int ENTRY_BYTES = Long.BYTES + Float.BYTES;

  private final Workspace space;
  private @Nullable Found last;

  /** A result whose indexes are still on the device, so that masking need not upload them again. */
  private record Found(Selection entries, long revision, int size, long indexes) {
    @SuppressWarnings("ReferenceEquality") // The cached indexes belong to this exact object.
    boolean holds(Selection other) {
      return other == entries && other.revision() == revision && other.size() == size;
    }
  }

  /** The device memory of one top-k selection. */
  private record Search(View v, long mask, long state) {
    static Search of(Pass pass, View v) {
      return new Search(
          v, pass.scratch(tiles(v) * WARP_TILE / Byte.SIZE), pass.zeros(SEARCH_BYTES));
    }
  }

  CudaSelection(Workspace space) {
    this.space = space;
  }

  private static long tiles(View v) {
    return (v.length() + WARP_TILE - 1) / WARP_TILE;
  }

  void accumulateAndSelect(
      Pass pass,
      Tensor gradient,
      Recurrence recurrence,
      @Nullable Tensor u,
      Tensor v,
      int k,
      float floor,
      Selection out) {
    Search search = Search.of(pass, pass.updating(v));
    pass.launch(
        "accumulateAndMark",
        tiles(search.v),
        WARPS,
        pass.reading(gradient),
        recurrence.scale(),
        recurrence.momentum(),
        recurrence.nesterov(),
        pass.updating(u),
        search.v,
        floor,
        search.mask,
        search.state);
    finish(pass, search, k, out);
  }

  void select(Pass pass, Tensor v, int k, float floor, Selection out) {
    Search search = Search.of(pass, pass.reading(v));
    pass.launch("markAbove", tiles(search.v), WARPS, search.v, floor, search.mask, search.state);
    finish(pass, search, k, out);
  }

  private void finish(Pass pass, Search search, int k, Selection out) {
    View v = search.v;
    long tiles = tiles(v);
    if (k < v.length()) {
      pass.launch("pickDigit", 1, 1, search.state, true, k);
      for (int shift = DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        pass.launch("countDigit", tiles, WARPS, v, shift, search.mask, search.state);
        pass.launch("pickDigit", 1, 1, search.state, false, k);
      }
    }
    int most = (int) Math.min(k, v.length());
    long warps = (long) WARPS * space.launcher.residentBlocks("writeSurvivors");
    long span = (tiles + warps - 1) / warps * WARP_TILE;
    int parts = (int) ((v.length() + span - 1) / span);
    long counts = pass.scratch((long) parts * COUNTS_BYTES);
    long found = space.lastingScratch(Long.BYTES + (long) most * ENTRY_BYTES);
    long indexes = found + Long.BYTES;
    long values = indexes + (long) most * Long.BYTES;
    pass.launch("countSurvivors", parts, WARPS, v, span, search.mask, search.state, counts);
    pass.launch("scanCounts", 1, 1, counts, parts, search.state, most, found);
    pass.launch(
        "writeSurvivors",
        parts,
        WARPS,
        v,
        span,
        search.mask,
        search.state,
        counts,
        most,
        indexes,
        values);
    out.resize(pass.wordAt(found));
    pass.conveyor()
        .download(
            indexes,
            out.size(),
            Long.BYTES,
            (bytes, first, count) -> out.indexes((int) first, count).put(bytes.asLongBuffer()));
    pass.conveyor()
        .download(
            values,
            out.size(),
            Float.BYTES,
            (bytes, first, count) -> out.values((int) first, count).put(bytes.asFloatBuffer()));
    last = new Found(out, out.revision(), out.size(), indexes);
  }

  float subtractAndMask(Pass pass, Selection sent, Tensor v, @Nullable Tensor u) {
    long indexes = last != null && last.holds(sent) ? last.indexes : sendIndexes(pass, sent);
    long values = pass.scratch((long) sent.size() * Float.BYTES);
    SparseTerms.sendValues(pass, sent, values);
    long left = pass.zeros(Integer.BYTES);
    pass.launch(
        "subtractAndMask",
        sent.size(),
        Program.THREADS,
        indexes,
        values,
        sent.size(),
        pass.updating(v),
        pass.updating(u),
        left);
    return Float.intBitsToFloat(pass.wordAt(left));
  }

  private static long sendIndexes(Pass pass, Selection entries) {
    long address = pass.scratch((long) entries.size() * Long.BYTES);
    pass.conveyor()
        .upload(
            address,
            entries.size(),
            Long.BYTES,
            (bytes, first, count) -> bytes.asLongBuffer().put(entries.indexes((int) first, count)));
    return address;
  }
}
