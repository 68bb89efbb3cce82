package io.gradwire.cuda.internal;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.time.Duration;
import java.util.Collections;
import java.util.Locale;
import java.util.Set;
import java.util.WeakHashMap;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.LongSupplier;
import org.jspecify.annotations.Nullable;
import org.slf4j.LoggerFactory;

/**
 * The device resources of one {@link CudaKernels}: a stream, scratch memory, and the tensors that
 * it allocated. Any thread may run a pass. Passes run one at a time, and each has finished on the
 * device when it returns.
 */
final class CudaWorkspace implements AutoCloseable {

  final CudaDevice cudaDevice;
  final Kernels hostKernels;
  final PinnedStagingBuffers staging;
  final KernelLauncher launcher;
  final DeviceScratchPool pool;
  final CublasHandle cublas;

  /** The last top-k result, whose indexes are in the retained scratch memory. */
  CudaSparseKernels.@Nullable DeviceSelection lastSelection;

  private final Set<DeviceAllocationTracker.Block> allocated =
      Collections.newSetFromMap(new WeakHashMap<>());
  private DeviceAllocationTracker.@Nullable Block retainedScratch;
  private volatile @Nullable Throwable failure;
  private boolean closed;

  CudaWorkspace(CudaDevice cudaDevice, Kernels hostKernels, Duration deadline, long maxIdleBytes) {
    this.cudaDevice = cudaDevice;
    this.hostKernels = hostKernels;
    try (CudaDevice.ContextScope scope = cudaDevice.pushContext()) {
      PtxModules ptxModules = cudaDevice.ptxModules();
      staging = new PinnedStagingBuffers(cudaDevice, deadline);
      launcher = new KernelLauncher(ptxModules, staging.stream);
    }
    pool = new DeviceScratchPool(cudaDevice.heap, maxIdleBytes);
    cublas = new CublasHandle(staging.stream);
  }

  /** Running out of memory here changes nothing, and the kernels stay usable. */
  synchronized Tensor allocate(long length) {
    requireUsable();
    try (CudaDevice.ContextScope scope = cudaDevice.pushContext()) {
      DeviceAllocationTracker.Block block =
          cudaDevice.heap.allocate(length * Float.BYTES, pool::clear);
      allocated.add(block);
      run(invocation -> staging.clear(block.address(), block.bytes));
      LongSupplier address =
          () -> {
            requireNoFailure();
            return block.address();
          };
      return SegmentedTensor.of(CudaBuffer.owned(cudaDevice, address), length, DataType.FLOAT32);
    }
  }

  /** Allocates scratch memory that outlives its pass, until the next call of this method. */
  long allocateRetainedScratch(long bytes) {
    releaseRetainedScratch();
    retainedScratch = pool.acquire(bytes);
    return retainedScratch.address();
  }

  private void releaseRetainedScratch() {
    if (retainedScratch != null) {
      pool.release(retainedScratch);
      retainedScratch = null;
    }
  }

  void runIfNotEmpty(Tensor tensor, Consumer<CudaKernelPass> work) {
    if (tensor.length() > 0) {
      run(work);
    }
  }

  void run(Consumer<CudaKernelPass> work) {
    compute(
        invocation -> {
          work.accept(invocation);
          return invocation;
        });
  }

  /**
   * Runs a pass. A failed pass may leave a step half done, so afterwards no pass runs, and the
   * state cannot be read or saved.
   */
  synchronized <T> T compute(Function<CudaKernelPass, T> work) {
    requireUsable();
    try (CudaDevice.ContextScope scope = cudaDevice.pushContext();
        CudaKernelPass invocation = new CudaKernelPass(this)) {
      T result = work.apply(invocation);
      invocation.finish();
      cudaDevice.heap.freeUnreachable();
      return result;
    } catch (RuntimeException | Error e) {
      failure = e;
      throw e;
    }
  }

  private void requireUsable() {
    if (closed) {
      throw new IllegalStateException("the kernels are closed; make new ones");
    }
    requireNoFailure();
  }

  private void requireNoFailure() {
    Throwable cause = failure;
    if (cause != null) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "an earlier pass on GPU %d failed, perhaps in the middle of a step; close this, and"
                  + " resume from a checkpoint. The failure: %s",
              cudaDevice.index,
              cause.getMessage()),
          cause);
    }
  }

  /**
   * After a fault the context rejects every call, and its memory is freed only when the process
   * exits.
   */
  @Override
  public synchronized void close() {
    if (closed) {
      return;
    }
    closed = true;
    try (CudaDevice.ContextScope scope = cudaDevice.pushContext()) {
      if (!cudaDevice.heap.isAbandoned()) {
        cublas.close();
        releaseRetainedScratch();
        pool.clear();
        allocated.forEach(DeviceAllocationTracker.Block::free);
        cudaDevice.heap.freeUnreachable();
        staging.close();
      }
    } catch (IllegalStateException e) {
      LoggerFactory.getLogger(CudaWorkspace.class)
          .warn("Memory on GPU {} was not freed, because {}", cudaDevice.index, e.getMessage());
    }
  }
}
