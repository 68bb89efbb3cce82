package io.gradwire.cuda.internal;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.SparseVector;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.util.ArrayList;
import java.util.List;

/**
 * Launches the scatter-add kernel of sparse.cu. Its sparse addends are uploaded at 6 bytes per
 * entry.
 */
final class CudaSparseSum {
  private static final int TILE = 8192;

  private static final int ADDEND_BYTES = 4 * Long.BYTES;

  private record DeviceAddend(long starts, long offsets, long values, float coefficient) {}

  private CudaSparseSum() {}

  static void sum(
      KernelInvocation invocation,
      List<SparseVector> addends,
      SumCoefficients coefficients,
      Tensor out) {
    long table = upload(invocation, addends, coefficients, tiles(out));
    invocation.launch(
        "sumSparse",
        tiles(out),
        1,
        table,
        addends.size(),
        coefficients.divisor(),
        invocation.output(out));
  }

  private static long tiles(Tensor tensor) {
    return (tensor.length() + TILE - 1) / TILE;
  }

  private static long upload(
      KernelInvocation invocation,
      List<SparseVector> addends,
      SumCoefficients coefficients,
      long tiles) {
    List<DeviceAddend> uploaded = new ArrayList<>();
    for (SparseVector addend : addends) {
      uploaded.add(upload(invocation, addend, coefficients.coefficient(uploaded.size()), tiles));
    }
    return invocation.uploadTable(
        uploaded,
        ADDEND_BYTES,
        (addend, bytes) ->
            bytes
                .putLong(addend.starts)
                .putLong(addend.offsets)
                .putLong(addend.values)
                .putFloat(addend.coefficient)
                .putInt(0));
  }

  private static DeviceAddend upload(
      KernelInvocation invocation, SparseVector entries, float coefficient, long tiles) {
    long size = entries.size();
    long starts =
        invocation.allocateScratch(
            (tiles + 1) * Integer.BYTES + size * (Float.BYTES + Short.BYTES));
    long values = starts + (tiles + 1) * Integer.BYTES;
    long offsets = values + size * Float.BYTES;
    PinnedStaging staging = invocation.staging();
    staging.upload(
        starts,
        tiles + 1,
        Integer.BYTES,
        (bytes, first, count) -> {
          int entry = entries.firstEntryFrom(first * TILE);
          for (long tile = first; tile < first + count; tile++) {
            while (entry < size && entries.index(entry) < tile * TILE) {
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
            bytes.putShort((short) (entries.index((int) first + i) & (TILE - 1)));
          }
        });
    return new DeviceAddend(starts, offsets, values, coefficient);
  }

  static void uploadValues(KernelInvocation invocation, SparseVector entries, long address) {
    invocation
        .staging()
        .upload(
            address,
            entries.size(),
            Float.BYTES,
            (bytes, first, count) -> bytes.asFloatBuffer().put(entries.values((int) first, count)));
  }
}
