package io.gradwire.cuda.internal;

import static io.gradwire.cuda.internal.CudaDriver.check;

import java.lang.ref.PhantomReference;
import java.lang.ref.Reference;
import java.lang.ref.ReferenceQueue;
import java.util.Locale;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import jcuda.driver.CUresult;
import jcuda.driver.JCudaDriver;

/**
 * Tracks gradwire's allocations on one device. Each is freed explicitly by its owner, or when it
 * becomes unreachable, because a codec drops its state on a reset without freeing it. Any thread
 * may call it, with the CUDA context current.
 */
final class DeviceAllocationTracker {
  private static final long COLLECTION_WAIT_MS = 100;

  private final int device;
  private final ReferenceQueue<Block> unreachable = new ReferenceQueue<>();
  private final Set<BlockReference> liveBlocks = ConcurrentHashMap.newKeySet();

  private volatile boolean abandoned;

  /** One allocation. */
  final class Block {
    final long bytes;
    private final BlockReference reference;

    private Block(CudaDriver.DevicePointer pointer, long bytes) {
      this.bytes = bytes;
      reference = new BlockReference(this, pointer, bytes, unreachable);
      liveBlocks.add(reference);
    }

    long address() {
      if (!liveBlocks.contains(reference)) {
        throw new IllegalStateException(
            "the tensor's GPU memory was freed when its owner was closed; copy it before that");
      }
      return reference.pointer.value();
    }

    void free() {
      release(reference);
    }
  }

  private static final class BlockReference extends PhantomReference<Block> {
    final CudaDriver.DevicePointer pointer;
    final long bytes;

    BlockReference(
        Block block, CudaDriver.DevicePointer pointer, long bytes, ReferenceQueue<Block> queue) {
      super(block, queue);
      this.pointer = pointer;
      this.bytes = bytes;
    }
  }

  DeviceAllocationTracker(int device) {
    this.device = device;
  }

  /**
   * Allocates memory with undefined contents.
   *
   * @param makeRoom called if the device is full, to free the memory that the caller can spare
   */
  Block allocate(long bytes, Runnable makeRoom) {
    freeUnreachable();
    CudaDriver.DevicePointer pointer = new CudaDriver.DevicePointer();
    int code = CudaDriver.resultCode(() -> JCudaDriver.cuMemAlloc(pointer, bytes));
    if (code == CUresult.CUDA_ERROR_OUT_OF_MEMORY) {
      makeRoom.run();
      collectGarbage();
      code = CudaDriver.resultCode(() -> JCudaDriver.cuMemAlloc(pointer, bytes));
    }
    if (code == CUresult.CUDA_ERROR_OUT_OF_MEMORY) {
      throw outOfMemory(bytes);
    }
    check("cuMemAlloc", code);
    return new Block(pointer, bytes);
  }

  /**
   * Forces a garbage collection, since the JVM does not know that the device is full. Direct
   * buffers do the same.
   */
  private void collectGarbage() {
    System.gc();
    try {
      for (Reference<?> next = unreachable.remove(COLLECTION_WAIT_MS);
          next != null;
          next = unreachable.remove(COLLECTION_WAIT_MS)) {
        release((BlockReference) next);
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  /**
   * Stops freeing memory on a device whose work has timed out. Freeing would block on that work, or
   * corrupt it.
   */
  void abandon() {
    abandoned = true;
  }

  boolean isAbandoned() {
    return abandoned;
  }

  void freeUnreachable() {
    for (Reference<?> next = unreachable.poll(); next != null; next = unreachable.poll()) {
      release((BlockReference) next);
    }
  }

  private void release(BlockReference reference) {
    if (!abandoned && liveBlocks.remove(reference)) {
      check("cuMemFree", () -> JCudaDriver.cuMemFree(reference.pointer));
    }
  }

  private IllegalStateException outOfMemory(long bytes) {
    long[] free = new long[1];
    long[] total = new long[1];
    check("cuMemGetInfo", () -> JCudaDriver.cuMemGetInfo(free, total));
    long held = liveBlocks.stream().mapToLong(reference -> reference.bytes).sum();
    return new IllegalStateException(
        String.format(
            Locale.ROOT,
            "GPU %d is out of memory: gradwire needs %s more and holds %s, and %s of %s are free;"
                + " lower the batch size or the framework's cache, use a codec with less state, or"
                + " keep the state on the host with GRADWIRE_KERNELS=vector",
            device,
            formatSize(bytes),
            formatSize(held),
            formatSize(free[0]),
            formatSize(total[0])));
  }

  private static String formatSize(long bytes) {
    return bytes < 1 << 20
        ? (bytes + 1023) / 1024 + " KiB"
        : String.format(Locale.ROOT, "%.1f MiB", bytes / 0x1p20);
  }
}
