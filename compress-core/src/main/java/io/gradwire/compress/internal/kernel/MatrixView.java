package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.Tensor;

/**
 * A tensor viewed as rows of {@code columns} elements, for PowerSGD. The last row may be short, and
 * counts as padded with zeros. A factor of the matrix is an array of r vectors end to end, each as
 * long as a column (left factor) or a row (right factor).
 */
public record MatrixView(Tensor elements, int columns) {
  public int rows() {
    return (int) ((elements.length() + columns - 1) / columns);
  }

  long rowStart(int row) {
    return (long) row * columns;
  }

  /** The number of elements that a row has in the columns {@code [from, to)}. */
  int count(int row, int from, int to) {
    return (int) Math.max(0, Math.min(to, elements.length() - rowStart(row)) - from);
  }
}
