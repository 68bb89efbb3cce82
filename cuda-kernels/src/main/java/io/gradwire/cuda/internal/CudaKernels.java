package io.gradwire.cuda.internal;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.kernel.DeltaFormat;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.MatrixView;
import io.gradwire.compress.internal.kernel.MomentumUpdate;
import io.gradwire.compress.internal.kernel.Quantizer;
import io.gradwire.compress.internal.kernel.SparseVector;
import io.gradwire.compress.internal.kernel.StridedPartition;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.compress.internal.tensor.TensorTile;
import java.util.List;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The CUDA backend of {@link Kernels}, on one GPU. A pass over an empty tensor launches nothing.
 */
final class CudaKernels implements Kernels {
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

  private final CudaWorkspace workspace;
  private final CudaTopKKernels selection;
  private final CudaQuantizationKernels quantization;
  private final CudaMatrixKernels products;

  CudaKernels(CudaWorkspace workspace) {
    this.workspace = workspace;
    selection = new CudaTopKKernels(workspace);
    quantization = new CudaQuantizationKernels(workspace);
    products = new CudaMatrixKernels(workspace);
  }

  private void runIfNotEmpty(Tensor tensor, Consumer<KernelInvocation> work) {
    if (tensor.length() > 0) {
      workspace.run(work);
    }
  }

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
    runIfNotEmpty(
        x,
        invocation -> {
          long tileSums = invocation.allocateScratch(tiles * Double.BYTES);
          long blockSums = invocation.allocateScratch(blocks * Double.BYTES);
          invocation.launch(
              "squaresOfTiles", tiles, SQUARE_TILES_AT_ONCE, invocation.input(x), tiles, tileSums);
          invocation.launch(
              "squaresOfBlocks", blocks, PtxModules.THREADS_PER_BLOCK, tileSums, tiles, blockSums);
          invocation
              .staging()
              .download(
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

  @Override
  public void accumulateAndSelect(
      Tensor gradient,
      MomentumUpdate update,
      @Nullable Tensor u,
      Tensor v,
      int k,
      float floor,
      SparseVector out) {
    out.reset(k);
    runIfNotEmpty(
        v,
        invocation ->
            selection.accumulateAndSelect(invocation, gradient, update, u, v, k, floor, out));
  }

  @Override
  public void select(Tensor v, int k, float floor, SparseVector out) {
    out.reset(k);
    runIfNotEmpty(v, invocation -> selection.select(invocation, v, k, floor, out));
  }

  @Override
  public float subtractAndMask(SparseVector sent, Tensor v, @Nullable Tensor u) {
    return sent.size() == 0
        ? 0
        : workspace.compute(invocation -> selection.subtractAndMask(invocation, sent, v, u));
  }

  @Override
  public void sumSparse(List<SparseVector> addends, SumCoefficients coefficients, Tensor out) {
    runIfNotEmpty(out, invocation -> CudaSparseSum.sum(invocation, addends, coefficients, out));
  }

  /** A pass in which each output element depends only on the input elements at the same index. */
  private interface Elementwise {
    void run(
        KernelInvocation invocation,
        List<DeviceTensorDescriptor> inputs,
        DeviceTensorDescriptor out);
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

  private static long uploadAddends(
      KernelInvocation invocation,
      List<DeviceTensorDescriptor> deviceTensorDescriptors,
      SumCoefficients coefficients) {
    return invocation.uploadTable(
        IntStream.range(0, deviceTensorDescriptors.size()).boxed().toList(),
        ADDEND_BYTES,
        (addend, bytes) ->
            deviceTensorDescriptors
                .get(addend)
                .writeTo(bytes)
                .putFloat(coefficients.coefficient(addend))
                .putInt(0));
  }

  @Override
  public void sum(List<Tensor> addends, SumCoefficients coefficients, Tensor out) {
    elementwise(
        addends,
        out,
        (invocation, deviceTensorDescriptors, to) ->
            invocation.launch(
                "sumDense",
                to.length(),
                QUAD_ELEMENTS_PER_BLOCK,
                uploadAddends(invocation, deviceTensorDescriptors, coefficients),
                deviceTensorDescriptors.size(),
                coefficients.divisor(),
                to));
  }

  @Override
  public void accumulate(Tensor gradient, MomentumUpdate update, @Nullable Tensor u, Tensor v) {
    runIfNotEmpty(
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
  public void rebase(
      Tensor own,
      Tensor last,
      Tensor shared,
      @Nullable Tensor residual,
      float decay,
      float keep,
      Tensor change) {
    runIfNotEmpty(
        own,
        invocation ->
            invocation.launch(
                "rebase",
                own.length(),
                QUAD_ELEMENTS_PER_BLOCK,
                invocation.inputOutput(own),
                invocation.inputOutput(last),
                invocation.input(shared),
                invocation.inputOutput(residual),
                decay,
                keep,
                invocation.output(change)));
  }

  @Override
  public void maxOrMin(List<Tensor> inputs, boolean largest, Tensor out) {
    SumCoefficients unused = SumCoefficients.sum(inputs.size(), 1);
    elementwise(
        inputs,
        out,
        (invocation, deviceTensorDescriptors, to) ->
            invocation.launch(
                "extreme",
                to.length(),
                QUAD_ELEMENTS_PER_BLOCK,
                uploadAddends(invocation, deviceTensorDescriptors, unused),
                deviceTensorDescriptors.size(),
                largest,
                to));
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
        (invocation, deviceTensorDescriptors, target) -> {
          DeviceTensorDescriptor source = deviceTensorDescriptors.get(0);
          if (source.segments() > 1 || target.segments() > 1 || source.type() != target.type()) {
            invocation.launch("convert", target.length(), QUAD_ELEMENTS_PER_BLOCK, source, target);
          } else if (source.address() != target.address()) {
            invocation
                .staging()
                .copy(source.address(), target.address(), target.length() * target.type().bytes());
          }
        });
  }

  @Override
  public void clear(Tensor x) {
    sumSparse(List.of(), SumCoefficients.sum(0, 1), x);
  }

  @Override
  public void saturate(Tensor x, float limit) {
    runIfNotEmpty(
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
  public void gather(Tensor range, StridedPartition partition, Tensor share) {
    runIfNotEmpty(
        share,
        invocation ->
            moveStripes(
                invocation, invocation.input(range), partition, true, invocation.output(share)));
  }

  @Override
  public void scatter(Tensor share, StridedPartition partition, Tensor range) {
    runIfNotEmpty(
        share,
        invocation ->
            moveStripes(
                invocation,
                invocation.inputOutput(range),
                partition,
                false,
                invocation.input(share)));
  }

  private static void moveStripes(
      KernelInvocation invocation,
      DeviceTensorDescriptor range,
      StridedPartition partition,
      boolean gathers,
      DeviceTensorDescriptor share) {
    invocation.launch(
        "moveStripes",
        share.length(),
        QUAD_ELEMENTS_PER_BLOCK,
        range,
        partition.width(),
        partition.sliceCount(),
        partition.sliceIndex(),
        gathers,
        share);
  }

  @Override
  public void quantize(
      Tensor x,
      float scale,
      @Nullable Tensor residual,
      Quantizer quantizer,
      long seed,
      FrameSlice out) {
    quantization.quantize(x, scale, residual, quantizer, seed, out);
  }

  @Override
  public void sumQuantized(
      List<FrameSlice> addends, Quantizer quantizer, SumCoefficients coefficients, Tensor out) {
    quantization.sum(addends, quantizer, coefficients, out);
  }

  @Override
  public void encodeDelta(Tensor x, @Nullable Tensor base, DeltaFormat code, FrameSlice out) {
    quantization.encodeDelta(x, base, code, out);
  }

  @Override
  public void decodeDelta(FrameSlice encoded, DeltaFormat code, boolean adds, Tensor out) {
    quantization.decodeDelta(encoded, code, adds, out);
  }

  /** The encoded bytes are on the host, so checking them there avoids a transfer. */
  @Override
  public boolean isFinite(FrameSlice encoded, Quantizer quantizer, long length) {
    return workspace.hostKernels.isFinite(encoded, quantizer, length);
  }

  @Override
  public void multiply(MatrixView m, float[] right, float[] left) {
    runIfNotEmpty(m.elements(), invocation -> products.multiply(invocation, m, right, left));
  }

  @Override
  public void multiplyTransposed(MatrixView m, float[] left, float[] right) {
    runIfNotEmpty(
        m.elements(), invocation -> products.multiplyTransposed(invocation, m, left, right));
  }

  @Override
  public void outerProduct(float[] left, float[] right, boolean subtract, MatrixView m) {
    runIfNotEmpty(
        m.elements(), invocation -> products.outerProduct(invocation, left, right, subtract, m));
  }

  @Override
  public void close() {
    workspace.close();
  }
}
