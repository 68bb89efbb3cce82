package io.gradwire.cuda.internal;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.MomentumUpdate;
import io.gradwire.compress.internal.kernel.SparseVector;
import org.jspecify.annotations.Nullable;

/** Launches the top-k kernels of select.cu, and the kernel that masks the selected entries. */
final class CudaTopKKernels {
  private static final int WARP_TILE = 1024;
  private static final int WARPS = PtxModules.THREADS_PER_BLOCK / 32;
  private static final int DIGIT_BITS = 10;
  private static final long SEARCH_BYTES = (2048 + 2) * Long.BYTES;
  private static final int COUNTS_BYTES = 2 * Long.BYTES;
  private static final int ENTRY_BYTES = Long.BYTES + Float.BYTES;

  private final CudaWorkspace workspace;
  private @Nullable DeviceResult lastResult;

  /** A result whose indexes are still on the device, so that masking need not upload them again. */
  private record DeviceResult(SparseVector entries, long revision, int size, long indexes) {
    @SuppressWarnings("ReferenceEquality") // The cached indexes belong to this exact object.
    boolean matches(SparseVector other) {
      return other == entries && other.revision() == revision && other.size() == size;
    }
  }

  /** The device memory of one top-k selection. */
  private record RadixSearch(DeviceTensorDescriptor v, long mask, long state) {
    static RadixSearch of(KernelInvocation invocation, DeviceTensorDescriptor v) {
      return new RadixSearch(
          v,
          invocation.allocateScratch(tiles(v) * WARP_TILE / Byte.SIZE),
          invocation.allocateZeros(SEARCH_BYTES));
    }
  }

  CudaTopKKernels(CudaWorkspace workspace) {
    this.workspace = workspace;
  }

  private static long tiles(DeviceTensorDescriptor v) {
    return (v.length() + WARP_TILE - 1) / WARP_TILE;
  }

  void accumulateAndSelect(
      KernelInvocation invocation,
      Tensor gradient,
      MomentumUpdate update,
      @Nullable Tensor u,
      Tensor v,
      int k,
      float floor,
      SparseVector out) {
    RadixSearch search = RadixSearch.of(invocation, invocation.inputOutput(v));
    invocation.launch(
        "accumulateAndMark",
        tiles(search.v),
        WARPS,
        invocation.input(gradient),
        update.scale(),
        update.momentum(),
        update.nesterov(),
        invocation.inputOutput(u),
        search.v,
        floor,
        search.mask,
        search.state);
    finishSelection(invocation, search, k, out);
  }

  void select(KernelInvocation invocation, Tensor v, int k, float floor, SparseVector out) {
    RadixSearch search = RadixSearch.of(invocation, invocation.input(v));
    invocation.launch(
        "markAbove", tiles(search.v), WARPS, search.v, floor, search.mask, search.state);
    finishSelection(invocation, search, k, out);
  }

  private void finishSelection(
      KernelInvocation invocation, RadixSearch search, int k, SparseVector out) {
    DeviceTensorDescriptor v = search.v;
    long tiles = tiles(v);
    if (k < v.length()) {
      invocation.launch("pickDigit", 1, 1, search.state, true, k);
      for (int shift = DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        invocation.launch("countDigit", tiles, WARPS, v, shift, search.mask, search.state);
        invocation.launch("pickDigit", 1, 1, search.state, false, k);
      }
    }
    int maxEntries = (int) Math.min(k, v.length());
    long warps = (long) WARPS * workspace.launcher.residentBlocks("writeSurvivors");
    long span = (tiles + warps - 1) / warps * WARP_TILE;
    int parts = (int) ((v.length() + span - 1) / span);
    long counts = invocation.allocateScratch((long) parts * COUNTS_BYTES);
    long resultAddress =
        workspace.allocateRetainedScratch(Long.BYTES + (long) maxEntries * ENTRY_BYTES);
    long indexes = resultAddress + Long.BYTES;
    long values = indexes + (long) maxEntries * Long.BYTES;
    invocation.launch("countSurvivors", parts, WARPS, v, span, search.mask, search.state, counts);
    invocation.launch("scanCounts", 1, 1, counts, parts, search.state, maxEntries, resultAddress);
    invocation.launch(
        "writeSurvivors",
        parts,
        WARPS,
        v,
        span,
        search.mask,
        search.state,
        counts,
        maxEntries,
        indexes,
        values);
    out.resize(invocation.readInt(resultAddress));
    invocation
        .staging()
        .download(
            indexes,
            out.size(),
            Long.BYTES,
            (bytes, first, count) -> out.indexes((int) first, count).put(bytes.asLongBuffer()));
    invocation
        .staging()
        .download(
            values,
            out.size(),
            Float.BYTES,
            (bytes, first, count) -> out.values((int) first, count).put(bytes.asFloatBuffer()));
    lastResult = new DeviceResult(out, out.revision(), out.size(), indexes);
  }

  float subtractAndMask(
      KernelInvocation invocation, SparseVector sent, Tensor v, @Nullable Tensor u) {
    long indexes =
        lastResult != null && lastResult.matches(sent)
            ? lastResult.indexes
            : uploadIndexes(invocation, sent);
    long values = invocation.allocateScratch((long) sent.size() * Float.BYTES);
    CudaSparseSum.uploadValues(invocation, sent, values);
    long largestRemaining = invocation.allocateZeros(Integer.BYTES);
    invocation.launch(
        "subtractAndMask",
        sent.size(),
        PtxModules.THREADS_PER_BLOCK,
        indexes,
        values,
        sent.size(),
        invocation.inputOutput(v),
        invocation.inputOutput(u),
        largestRemaining);
    return Float.intBitsToFloat(invocation.readInt(largestRemaining));
  }

  private static long uploadIndexes(KernelInvocation invocation, SparseVector entries) {
    long address = invocation.allocateScratch((long) entries.size() * Long.BYTES);
    invocation
        .staging()
        .upload(
            address,
            entries.size(),
            Long.BYTES,
            (bytes, first, count) -> bytes.asLongBuffer().put(entries.indexes((int) first, count)));
    return address;
  }
}
