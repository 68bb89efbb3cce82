package io.gradwire.cuda.internal;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.MomentumUpdate;
import io.gradwire.compress.internal.kernel.SparseVector;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** Launches the kernels of select.cu and sparse.cu: top-k, masking, and sums of sparse vectors. */
interface CudaSparseKernels extends Kernels {
  int WARP_TILE = 1024;
  int WARPS = PtxModules.WARPS_PER_BLOCK;
  int SUM_TILE = 8192;
  int ADDEND_BYTES = 4 * Long.BYTES;
  int DIGIT_BITS = 10;
  long SEARCH_BYTES = (2048 + 2) * Long.BYTES;
  int COUNTS_BYTES = 2 * Long.BYTES;
  int ENTRY_BYTES = Long.BYTES + Float.BYTES;

  CudaWorkspace workspace();

  /** A result whose indexes are still on the device, so that masking need not upload them again. */
  record DeviceSelection(SparseVector entries, long revision, int size, long indexes) {
    @SuppressWarnings("ReferenceEquality") // The cached indexes belong to this exact object.
    boolean matches(SparseVector other) {
      return other == entries && other.revision() == revision && other.size() == size;
    }
  }

  /** The device memory of one top-k selection. */
  record RadixSearch(DeviceTensorDescriptor v, long mask, long state) {
    static RadixSearch of(CudaKernelPass invocation, DeviceTensorDescriptor v) {
      return new RadixSearch(
          v,
          invocation.allocateScratch(tiles(v) * WARP_TILE / Byte.SIZE),
          invocation.allocateZeros(SEARCH_BYTES));
    }
  }

  /** The device memory of a sparse addend, which takes 6 bytes per entry. */
  record DeviceAddend(long starts, long offsets, long values, float coefficient) {
    void writeTo(ByteBuffer out) {
      out.putLong(starts).putLong(offsets).putLong(values).putFloat(coefficient).putInt(0);
    }
  }

  private static long tiles(DeviceTensorDescriptor v) {
    return (v.length() + WARP_TILE - 1) / WARP_TILE;
  }

  @Override
  default void accumulateAndSelect(
      Tensor gradient,
      MomentumUpdate update,
      @Nullable Tensor u,
      Tensor v,
      int k,
      float floor,
      SparseVector out) {
    out.reset(k);
    Consumer<CudaKernelPass> pass =
        invocation -> {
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
        };
    workspace().runIfNotEmpty(v, pass);
  }

  @Override
  default void select(Tensor v, int k, float floor, SparseVector out) {
    out.reset(k);
    Consumer<CudaKernelPass> pass =
        invocation -> {
          RadixSearch search = RadixSearch.of(invocation, invocation.input(v));
          invocation.launch(
              "markAbove", tiles(search.v), WARPS, search.v, floor, search.mask, search.state);
          finishSelection(invocation, search, k, out);
        };
    workspace().runIfNotEmpty(v, pass);
  }

  private void finishSelection(
      CudaKernelPass invocation, RadixSearch search, int k, SparseVector out) {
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
    long warps = (long) WARPS * workspace().launcher.residentBlocks("writeSurvivors");
    long span = (tiles + warps - 1) / warps * WARP_TILE;
    int parts = (int) ((v.length() + span - 1) / span);
    long counts = invocation.allocateScratch((long) parts * COUNTS_BYTES);
    long resultAddress =
        workspace().allocateRetainedScratch(Long.BYTES + (long) maxEntries * ENTRY_BYTES);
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
    invocation.staging.download(
        indexes,
        out.size(),
        Long.BYTES,
        (bytes, first, count) -> out.indexes((int) first, count).put(bytes.asLongBuffer()));
    invocation.staging.download(
        values,
        out.size(),
        Float.BYTES,
        (bytes, first, count) -> out.values((int) first, count).put(bytes.asFloatBuffer()));
    workspace().lastSelection = new DeviceSelection(out, out.revision(), out.size(), indexes);
  }

  @Override
  default float subtractAndMask(SparseVector sent, Tensor v, @Nullable Tensor u) {
    return sent.size() == 0 ? 0 : workspace().compute(invocation -> mask(invocation, sent, v, u));
  }

  private float mask(CudaKernelPass invocation, SparseVector sent, Tensor v, @Nullable Tensor u) {
    DeviceSelection last = workspace().lastSelection;
    long indexes =
        last != null && last.matches(sent) ? last.indexes : uploadIndexes(invocation, sent);
    long values = invocation.allocateScratch((long) sent.size() * Float.BYTES);
    uploadValues(invocation, sent, values);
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

  private static long uploadIndexes(CudaKernelPass invocation, SparseVector entries) {
    long address = invocation.allocateScratch((long) entries.size() * Long.BYTES);
    invocation.staging.upload(
        address,
        entries.size(),
        Long.BYTES,
        (bytes, first, count) -> bytes.asLongBuffer().put(entries.indexes((int) first, count)));
    return address;
  }

  @Override
  default void sumSparse(List<SparseVector> addends, SumCoefficients coefficients, Tensor out) {
    long tiles = (out.length() + SUM_TILE - 1) / SUM_TILE;
    Consumer<CudaKernelPass> pass =
        invocation -> {
          List<DeviceAddend> uploaded = new ArrayList<>();
          for (SparseVector addend : addends) {
            uploaded.add(
                upload(invocation, addend, coefficients.coefficient(uploaded.size()), tiles));
          }
          long table = invocation.uploadTable(uploaded, ADDEND_BYTES, DeviceAddend::writeTo);
          invocation.launch(
              "sumSparse",
              tiles,
              1,
              table,
              addends.size(),
              coefficients.divisor(),
              invocation.output(out));
        };
    workspace().runIfNotEmpty(out, pass);
  }

  private static DeviceAddend upload(
      CudaKernelPass invocation, SparseVector entries, float coefficient, long tiles) {
    long size = entries.size();
    long starts =
        invocation.allocateScratch(
            (tiles + 1) * Integer.BYTES + size * (Float.BYTES + Short.BYTES));
    long values = starts + (tiles + 1) * Integer.BYTES;
    long offsets = values + size * Float.BYTES;
    PinnedStagingBuffers staging = invocation.staging;
    staging.upload(
        starts,
        tiles + 1,
        Integer.BYTES,
        (bytes, first, count) -> {
          int entry = entries.firstEntryFrom(first * SUM_TILE);
          for (long tile = first; tile < first + count; tile++) {
            while (entry < size && entries.index(entry) < tile * SUM_TILE) {
              entry++;
            }
            bytes.putInt(entry);
          }
        });
    uploadValues(invocation, entries, values);
    staging.upload(
        offsets,
        size,
        Short.BYTES,
        (bytes, first, count) -> {
          for (int i = 0; i < count; i++) {
            bytes.putShort((short) (entries.index((int) first + i) & (SUM_TILE - 1)));
          }
        });
    return new DeviceAddend(starts, offsets, values, coefficient);
  }

  private static void uploadValues(CudaKernelPass invocation, SparseVector entries, long address) {
    invocation.staging.upload(
        address,
        entries.size(),
        Float.BYTES,
        (bytes, first, count) -> bytes.asFloatBuffer().put(entries.values((int) first, count)));
  }
}
