package io.gradwire.cuda.internal;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Selection;
import io.gradwire.compress.internal.kernel.Weights;
import java.util.ArrayList;
import java.util.List;

/** Launches the scatter-add kernel of sparse.cu. Its sparse addends are uploaded at 6 bytes per entry. */
final class SparseTerms {
  private static final int TILE = 8192;

  private static final int TERM_BYTES = 4 * Long.BYTES;

  private record Term(long starts, long offsets, long values, float coefficient) {}

  private SparseTerms() {}

  static void sum(Pass pass, List<Selection> terms, Weights weights, Tensor out) {
    long table = send(pass, terms, weights, tiles(out));
    pass.launch(
        "sumSparse", tiles(out), 1, table, terms.size(), weights.divisor(), pass.writing(out));
  }

  private static long tiles(Tensor tensor) {
    return (tensor.length() + TILE - 1) / TILE;
  }

  private static long send(Pass pass, List<Selection> terms, Weights weights, long tiles) {
    List<Term> sent = new ArrayList<>();
    for (Selection term : terms) {
      sent.add(send(pass, term, weights.coefficient(sent.size()), tiles));
    }
    return pass.table(
        sent,
        TERM_BYTES,
        (term, bytes) ->
            bytes
                .putLong(term.starts)
                .putLong(term.offsets)
                .putLong(term.values)
                .putFloat(term.coefficient)
                .putInt(0));
  }

  private static Term send(Pass pass, Selection entries, float coefficient, long tiles) {
    long size = entries.size();
    long starts = pass.scratch((tiles + 1) * Integer.BYTES + size * (Float.BYTES + Short.BYTES));
    long values = starts + (tiles + 1) * Integer.BYTES;
    long offsets = values + size * Float.BYTES;
    Conveyor conveyor = pass.conveyor();
    conveyor.upload(
        starts,
        tiles + 1,
        Integer.BYTES,
        (bytes, first, count) -> {
          int entry = entries.firstFrom(first * TILE);
          for (long tile = first; tile < first + count; tile++) {
            while (entry < size && entries.index(entry) < tile * TILE) {
              entry++;
            }
            bytes.putInt(entry);
          }
        });
    sendValues(pass, entries, values);
    conveyor.upload(
        offsets,
        size,
        Short.BYTES,
        (bytes, first, count) -> {
          for (int i = 0; i < count; i++) {
            bytes.putShort((short) (entries.index((int) first + i) & (TILE - 1)));
          }
        });
    return new Term(starts, offsets, values, coefficient);
  }

  static void sendValues(Pass pass, Selection entries, long address) {
    pass.conveyor()
        .upload(
            address,
            entries.size(),
            Float.BYTES,
            (bytes, first, count) -> bytes.asFloatBuffer().put(entries.values((int) first, count)));
  }
}
