package io.gradwire.compress.internal.codec.state;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.StridedPartition;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** A division of a range into slices, each of which one owner merges. */
public sealed interface OwnerSlicing {
  /** Receives elements that are consecutive in one slice. */
  interface SliceVisitor {
    void accept(int slice, long offset, Tensor values);
  }

  int count();

  long length(int slice);

  /** Divides the elements of the range from {@code at} on among the slices. */
  void split(Kernels kernels, Tensor values, long at, SliceVisitor visitor);

  /** Joins the slices into the whole range, for reading. A null slice counts as zeros. */
  Tensor join(Kernels kernels, @Nullable Tensor[] slices);

  /** Adds one slice's values to the whole range. */
  void addToRange(Kernels kernels, int slice, Tensor values, Tensor range);

  /**
   * Slices that follow each other. It works on views, and copies nothing.
   *
   * @param bounds the start of each slice, followed by the length of the range
   */
  record Contiguous(List<Long> bounds) implements OwnerSlicing {
    private static final int ZEROS_LENGTH = 1 << 16;

    @Override
    public int count() {
      return bounds.size() - 1;
    }

    @Override
    public long length(int slice) {
      return bounds.get(slice + 1) - bounds.get(slice);
    }

    @Override
    public void split(Kernels kernels, Tensor values, long at, SliceVisitor visitor) {
      for (int slice = 0; slice < count(); slice++) {
        long from = Math.max(at, bounds.get(slice));
        long to = Math.min(at + values.length(), bounds.get(slice + 1));
        if (from < to) {
          visitor.accept(slice, from - bounds.get(slice), values.slice(from - at, to - from));
        }
      }
    }

    @Override
    public Tensor join(Kernels kernels, @Nullable Tensor[] slices) {
      Tensor zeros = SegmentedTensor.zeros(Math.min(ZEROS_LENGTH, bounds.get(count())));
      List<Tensor> views = new ArrayList<>();
      for (int slice = 0; slice < count(); slice++) {
        Tensor values = slices[slice];
        if (values != null) {
          views.add(values);
        } else {
          for (long left = length(slice); left > 0; left -= ZEROS_LENGTH) {
            views.add(zeros.slice(0, Math.min(ZEROS_LENGTH, left)));
          }
        }
      }
      return Tensor.concat(views);
    }

    @Override
    public void addToRange(Kernels kernels, int slice, Tensor values, Tensor range) {
      Tensor target = range.slice(bounds.get(slice), values.length());
      kernels.sum(List.of(target, values), SumCoefficients.firstPlus(1), target);
    }
  }

  /**
   * Slices whose stripes are interleaved; see {@link StridedPartition}. It works on copies. They
   * are on the host, because only a garbage collection would free device memory.
   */
  record Striped(long rangeLength, int width, int count) implements OwnerSlicing {
    public StridedPartition partition(int slice) {
      return new StridedPartition(rangeLength, width, count, slice);
    }

    @Override
    public long length(int slice) {
      return partition(slice).length();
    }

    @Override
    public void split(Kernels kernels, Tensor values, long at, SliceVisitor visitor) {
      // Zeros in front make the values start with a stripe of slice 0, as the range does.
      long period = (long) width * count;
      Tensor padded = Tensor.concat(List.of(SegmentedTensor.zeros(at % period), values));
      for (int slice = 0; slice < count; slice++) {
        StridedPartition stripes = new StridedPartition(padded.length(), width, count, slice);
        visitor.accept(slice, at / period * width, gather(kernels, padded, stripes));
      }
    }

    @Override
    public Tensor join(Kernels kernels, @Nullable Tensor[] slices) {
      Tensor range = SegmentedTensor.zeros(rangeLength);
      for (int slice = 0; slice < count; slice++) {
        Tensor values = slices[slice];
        if (values != null) {
          kernels.scatter(values, partition(slice), range);
        }
      }
      return range;
    }

    @Override
    public void addToRange(Kernels kernels, int slice, Tensor values, Tensor range) {
      Tensor sum = gather(kernels, range, partition(slice));
      kernels.sum(List.of(sum, values), SumCoefficients.firstPlus(1), sum);
      kernels.scatter(sum, partition(slice), range);
    }

    private static Tensor gather(Kernels kernels, Tensor range, StridedPartition stripes) {
      Tensor copy = SegmentedTensor.zeros(stripes.length());
      kernels.gather(range, stripes, copy);
      return copy;
    }
  }
}
