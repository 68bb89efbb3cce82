package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.Tensor;

/**
 * A tensor read as rows of {@code columns} elements. The last row may be short, and counts as if it
 * were filled with zeros. A factor of a matrix is an array of r vectors end to end, each with an
 * element for every row, or each with one for every column.
 */
public record Matrix(Tensor elements, int columns) {
  public int rows() {
    return (int) ((elements.length() + columns - 1) / columns);
  }

  long start(int row) {
    return (long) row * columns;
  }

  /** How many elements a row has from one column up to another. */
  int count(int row, int from, int to) {
    return (int) Math.max(0, Math.min(to, elements.length() - start(row)) - from);
  }
}
