package io.gradwire.cuda.internal;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.kernel.ActivationQuantizationFormat;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Quantizer;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Launches the kernels of quantize.cu and delta.cu. A long range is processed in chunks of whole
 * quantization blocks, which bounds the scratch memory.
 */
@SuppressWarnings("EnumOrdinal") // The self-test at first use would detect a reordered enum.
interface CudaQuantizationKernels extends Kernels {
  /** The approximate maximum number of elements in a chunk, over all addends of a sum. */
  int MAX_CHUNK_ELEMENTS = 1 << 24;

  int ELEMENTS_PER_BLOCK = 8 * PtxModules.THREADS_PER_BLOCK;

  /**
   * The kernels access eight elements at a time, so the last access can go past the end of the
   * encoded bytes.
   */
  int PADDING = 16;

  CudaWorkspace workspace();

  /** The pass over one chunk. */
  interface ChunkTask {
    void run(CudaKernelPass invocation, long start, long length);
  }

  private void forEachChunk(long length, int addendCount, int block, ChunkTask work) {
    long chunkLength = Math.max(1L, MAX_CHUNK_ELEMENTS / Math.max(1, addendCount) / block) * block;
    for (long at = 0; at < length; at += chunkLength) {
      long start = at;
      workspace()
          .run(invocation -> work.run(invocation, start, Math.min(chunkLength, length - start)));
    }
  }

  private static long padded(long bytes) {
    return (bytes + 2 * PADDING - 1) & -PADDING;
  }

  /**
   * Returns how many adjacent threads share a quantization block: one per eight elements, rounded
   * up to a power of two, and at most a warp.
   */
  private static int lanesFor(int block) {
    return Math.min(PtxModules.LANES, Integer.highestOneBit(2 * (block / 8) - 1));
  }

  private static void download(
      CudaKernelPass invocation, long encoded, long size, FrameSlice to, long offset) {
    invocation.staging.download(
        encoded,
        size,
        1,
        (bytes, first, count) -> to.frame().write(to.offset() + offset + first, bytes));
  }

  private static void upload(
      CudaKernelPass invocation, FrameSlice from, long offset, long size, long encoded) {
    invocation.staging.upload(
        encoded,
        size,
        1,
        (bytes, first, count) -> from.frame().read(from.offset() + offset + first, bytes));
  }

  @Override
  default void encodeDelta(
      Tensor x, @Nullable Tensor base, ActivationQuantizationFormat code, FrameSlice out) {
    int lanes = lanesFor(code.block());
    forEachChunk(
        x.length(),
        1,
        code.block(),
        (invocation, start, length) -> {
          DeviceTensorDescriptor in = invocation.input(x.slice(start, length));
          DeviceTensorDescriptor baseView =
              invocation.inputOutput(base == null ? null : base.slice(start, length));
          long encoded = invocation.allocateScratch(padded(code.bytes(length)));
          long perBlock = (long) (PtxModules.THREADS_PER_BLOCK / lanes) * code.block();
          invocation.launch(
              "encodeDelta",
              length,
              perBlock,
              in,
              baseView,
              code.bits(),
              code.block(),
              lanes,
              encoded);
          download(invocation, encoded, code.bytes(length), out, code.bytes(start));
        });
  }

  @Override
  default void decodeDelta(
      FrameSlice from, ActivationQuantizationFormat code, boolean accumulate, Tensor out) {
    forEachChunk(
        out.length(),
        1,
        code.block(),
        (invocation, start, length) -> {
          long encoded = invocation.allocateScratch(padded(code.bytes(length)));
          upload(invocation, from, code.bytes(start), code.bytes(length), encoded);
          Tensor chunk = out.slice(start, length);
          DeviceTensorDescriptor to =
              accumulate ? invocation.inputOutput(chunk) : invocation.output(chunk);
          invocation.launch(
              "decodeDelta",
              length,
              ELEMENTS_PER_BLOCK,
              encoded,
              code.bits(),
              code.block(),
              accumulate,
              to);
        });
  }

  @Override
  default void quantize(
      Tensor x,
      float scale,
      @Nullable Tensor residual,
      Quantizer quantizer,
      long seed,
      FrameSlice out) {
    int format = quantizer.format().ordinal();
    int block = quantizer.block();
    int lanes = lanesFor(block);
    forEachChunk(
        x.length(),
        1,
        block,
        (invocation, start, length) -> {
          DeviceTensorDescriptor in = invocation.input(x.slice(start, length));
          DeviceTensorDescriptor residualView =
              invocation.inputOutput(residual == null ? null : residual.slice(start, length));
          long size = quantizer.bytes(length);
          long encoded = invocation.allocateScratch(padded(size));
          if (quantizer.format().hasBlocks()) {
            long perBlock = (long) (PtxModules.THREADS_PER_BLOCK / lanes) * block;
            invocation.launch(
                "encodeLevels",
                length,
                perBlock,
                in,
                scale,
                residualView,
                format,
                block,
                lanes,
                quantizer.stochastic(),
                seed,
                start,
                encoded);
          } else {
            invocation.launch(
                "encodeHalves",
                length,
                ELEMENTS_PER_BLOCK,
                in,
                scale,
                residualView,
                format,
                encoded);
          }
          download(invocation, encoded, size, out, quantizer.bytes(start));
        });
  }

  @Override
  default void sumQuantized(
      List<FrameSlice> addends, Quantizer quantizer, SumCoefficients sumCoefficients, Tensor out) {
    List<Float> coefficients =
        IntStream.range(0, addends.size()).mapToObj(sumCoefficients::coefficient).toList();
    forEachChunk(
        out.length(),
        addends.size(),
        quantizer.block(),
        (invocation, start, length) -> {
          long size = quantizer.bytes(length);
          long stride = padded(size);
          long encodedAddends = invocation.allocateScratch(stride * addends.size());
          for (int t = 0; t < addends.size(); t++) {
            upload(
                invocation,
                addends.get(t),
                quantizer.bytes(start),
                size,
                encodedAddends + t * stride);
          }
          invocation.launch(
              "sumQuantized",
              length,
              ELEMENTS_PER_BLOCK,
              encodedAddends,
              stride,
              invocation.uploadTable(
                  coefficients, Float.BYTES, (coefficient, bytes) -> bytes.putFloat(coefficient)),
              addends.size(),
              sumCoefficients.divisor(),
              quantizer.format().ordinal(),
              quantizer.block(),
              invocation.output(out.slice(start, length)));
        });
  }
}
