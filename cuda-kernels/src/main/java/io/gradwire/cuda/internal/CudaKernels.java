package io.gradwire.cuda.internal;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.MomentumUpdate;
import io.gradwire.compress.internal.kernel.Quantizer;
import io.gradwire.compress.internal.kernel.RebaseOperands;
import io.gradwire.compress.internal.kernel.RebaseRule;
import io.gradwire.compress.internal.kernel.StridedPartition;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.compress.internal.tensor.TensorTile;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The CUDA backend of {@link Kernels}, on one GPU. It launches the dense kernels, and its
 * interfaces launch the others. A pass over an empty tensor launches nothing.
 */
record CudaKernels(CudaWorkspace workspace)
    implements CudaSparseKernels, CudaQuantizationKernels, CudaMatrixKernels {
  /**
   * The elements that a thread block processes at a time: four per thread here, and one tile per
   * warp in the next constant.
   */
  static final int QUAD_ELEMENTS_PER_BLOCK = 4 * PtxModules.THREADS_PER_BLOCK;

  static final int TILE_ELEMENTS_PER_BLOCK = 32 * PtxModules.THREADS_PER_BLOCK;

  /**
   * An elementwise pass copies about this many elements to the device at once, which bounds its
   * scratch memory.
   */
  private static final int STAGED_ELEMENTS = 1 << 23;

  private static final int SQUARE_TILES_AT_ONCE = 16;
  private static final int ADDEND_BYTES = DeviceTensorDescriptor.BYTES + Long.BYTES;

  @Override
  public Tensor allocate(long length) {
    return length == 0 ? SegmentedTensor.zeros(0) : workspace.allocate(length);
  }

  @Override
  public float maxMagnitude(Tensor x) {
    if (x.length() == 0) {
      return 0;
    }
    return workspace.compute(
        invocation -> {
          long key = invocation.allocateZeros(Integer.BYTES);
          invocation.launch(
              "largestKey", x.length(), TILE_ELEMENTS_PER_BLOCK, invocation.input(x), key);
          return Float.intBitsToFloat(invocation.readInt(key));
        });
  }

  @Override
  public double sumOfSquares(Tensor x) {
    long tiles = (x.length() + TensorTile.SIZE - 1) / TensorTile.SIZE;
    long blocks = (x.length() + SQUARE_BLOCK - 1) / SQUARE_BLOCK;
    double[] total = new double[1];
    workspace.runIfNotEmpty(
        x,
        invocation -> {
          long tileSums = invocation.allocateScratch(tiles * Double.BYTES);
          long blockSums = invocation.allocateScratch(blocks * Double.BYTES);
          invocation.launch(
              "squaresOfTiles", tiles, SQUARE_TILES_AT_ONCE, invocation.input(x), tiles, tileSums);
          invocation.launch(
              "squaresOfBlocks", blocks, PtxModules.THREADS_PER_BLOCK, tileSums, tiles, blockSums);
          invocation.staging.download(
              blockSums,
              blocks,
              Double.BYTES,
              (bytes, first, count) -> {
                while (bytes.hasRemaining()) {
                  total[0] += bytes.getDouble();
                }
              });
        });
    return total[0];
  }

  @Override
  public long crc32c(Tensor x) {
    if (x.length() == 0) {
      return 0;
    }
    return workspace.compute(
        invocation -> {
          long register = invocation.allocateZeros(Integer.BYTES);
          invocation.launch(
              "crc32c", x.length(), QUAD_ELEMENTS_PER_BLOCK, invocation.input(x), register);
          return Integer.toUnsignedLong(~invocation.readInt(register));
        });
  }

  /** A pass in which each output element depends only on the input elements at the same index. */
  private interface Elementwise {
    void run(
        CudaKernelPass invocation, List<DeviceTensorDescriptor> inputs, DeviceTensorDescriptor out);
  }

  private void elementwise(List<Tensor> inputs, Tensor out, Elementwise work) {
    long stagedCount =
        Stream.concat(inputs.stream(), Stream.of(out))
            .filter(tensor -> !isOnDevice(tensor))
            .count();
    long chunkLength =
        stagedCount == 0
            ? out.length()
            : Math.max(
                TILE_ELEMENTS_PER_BLOCK, STAGED_ELEMENTS / stagedCount & -TILE_ELEMENTS_PER_BLOCK);
    for (long at = 0; at < out.length(); at += chunkLength) {
      long start = at;
      long length = Math.min(chunkLength, out.length() - at);
      workspace.run(
          invocation ->
              work.run(
                  invocation,
                  inputs.stream()
                      .map(input -> invocation.input(input.slice(start, length)))
                      .toList(),
                  invocation.output(out.slice(start, length))));
    }
  }

  /** Launches a kernel that takes a table of addends, one more argument, and the output. */
  private void combine(
      String kernel,
      List<Tensor> addends,
      SumCoefficients coefficients,
      Object argument,
      Tensor out) {
    List<Integer> indexes = IntStream.range(0, addends.size()).boxed().toList();
    elementwise(
        addends,
        out,
        (invocation, operands, to) -> {
          long table =
              invocation.uploadTable(
                  indexes,
                  ADDEND_BYTES,
                  (i, bytes) ->
                      operands
                          .get(i)
                          .writeTo(bytes)
                          .putFloat(coefficients.coefficient(i))
                          .putInt(0));
          invocation.launch(
              kernel, to.length(), QUAD_ELEMENTS_PER_BLOCK, table, operands.size(), argument, to);
        });
  }

  @Override
  public void sum(List<Tensor> addends, SumCoefficients coefficients, Tensor out) {
    combine("sumDense", addends, coefficients, coefficients.divisor(), out);
  }

  @Override
  public void accumulate(Tensor gradient, MomentumUpdate update, @Nullable Tensor u, Tensor v) {
    workspace.runIfNotEmpty(
        v,
        invocation ->
            invocation.launch(
                "accumulate",
                v.length(),
                QUAD_ELEMENTS_PER_BLOCK,
                invocation.input(gradient),
                update.scale(),
                update.momentum(),
                update.nesterov(),
                invocation.inputOutput(u),
                invocation.inputOutput(v)));
  }

  @Override
  public void rebase(RebaseOperands operands, RebaseRule rule) {
    Tensor change = operands.change();
    workspace.runIfNotEmpty(
        operands.own(),
        invocation ->
            invocation.launch(
                "rebase",
                operands.own().length(),
                QUAD_ELEMENTS_PER_BLOCK,
                invocation.inputOutput(operands.own()),
                invocation.inputOutput(operands.baseline()),
                invocation.input(operands.shared()),
                invocation.inputOutput(operands.residual()),
                invocation.inputOutput(operands.previous()),
                change == null ? invocation.inputOutput(null) : invocation.output(change),
                rule.decay(),
                rule.keep(),
                rule.lead()));
  }

  @Override
  public void maxOrMin(List<Tensor> inputs, boolean largest, Tensor out) {
    combine("extreme", inputs, SumCoefficients.sum(inputs.size(), 1), largest, out);
  }

  /**
   * A copy between the host and contiguous device memory of the same type needs no scratch memory.
   */
  @Override
  public void copy(Tensor from, Tensor to) {
    boolean sameType = from.dataType() == to.dataType();
    if (sameType && isContiguousOnDevice(to) && !isOnDevice(from)) {
      workspace.run(invocation -> invocation.upload(from, invocation.output(to).address()));
    } else if (sameType && isContiguousOnDevice(from) && !isOnDevice(to)) {
      workspace.run(invocation -> invocation.download(invocation.input(from).address(), to));
    } else {
      copyThroughViews(from, to);
    }
  }

  private boolean isOnDevice(Tensor tensor) {
    return SegmentedTensor.cast(tensor).device() == workspace.cudaDevice.index;
  }

  private boolean isContiguousOnDevice(Tensor tensor) {
    return isOnDevice(tensor) && SegmentedTensor.cast(tensor).extents().size() == 1;
  }

  private void copyThroughViews(Tensor from, Tensor to) {
    elementwise(
        List.of(from),
        to,
        (invocation, operands, target) -> {
          DeviceTensorDescriptor source = operands.get(0);
          if (source.segments() > 1 || target.segments() > 1 || source.type() != target.type()) {
            invocation.launch("convert", target.length(), QUAD_ELEMENTS_PER_BLOCK, source, target);
          } else if (source.address() != target.address()) {
            invocation.staging.copy(
                source.address(), target.address(), target.length() * target.type().bytes());
          }
        });
  }

  @Override
  public void saturate(Tensor x, float limit) {
    workspace.runIfNotEmpty(
        x,
        invocation ->
            invocation.launch(
                "saturateAll",
                x.length(),
                TILE_ELEMENTS_PER_BLOCK,
                invocation.inputOutput(x),
                limit));
  }

  @Override
  public void gather(Tensor range, StridedPartition partition, Tensor slice) {
    moveStripes(range, partition, true, slice);
  }

  @Override
  public void scatter(Tensor slice, StridedPartition partition, Tensor range) {
    moveStripes(range, partition, false, slice);
  }

  private void moveStripes(
      Tensor range, StridedPartition partition, boolean gathers, Tensor slice) {
    workspace.runIfNotEmpty(
        slice,
        invocation ->
            invocation.launch(
                "moveStripes",
                slice.length(),
                QUAD_ELEMENTS_PER_BLOCK,
                gathers ? invocation.input(range) : invocation.inputOutput(range),
                partition.width(),
                partition.sliceCount(),
                partition.sliceIndex(),
                gathers,
                gathers ? invocation.output(slice) : invocation.input(slice)));
  }

  /** The encoded bytes are on the host, so checking them there avoids a transfer. */
  @Override
  public boolean isFinite(FrameSlice encoded, Quantizer quantizer, long length) {
    return workspace.hostKernels.isFinite(encoded, quantizer, length);
  }

  @Override
  public void close() {
    workspace.close();
  }
}
