package io.gradwire.cuda.internal;

import java.lang.ref.PhantomReference;
import java.lang.ref.Reference;
import java.lang.ref.ReferenceQueue;
import java.util.Locale;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import jcuda.driver.CUresult;
import jcuda.driver.JCudaDriver;

/** Tracks gradwire's allocations on one device. Each is freed explicitly by its owner, or when it becomes unreachable, because a codec drops its state on a reset without freeing it. Any thread may call it, with the CUDA context current. */
final class DeviceHeap {
  private static final long COLLECTION_WAIT_MS = 100;

  private final int device;
  private final ReferenceQueue<Block> dropped = new ReferenceQueue<>();
  private final Set<Claim> claims = ConcurrentHashMap.newKeySet();

  private volatile boolean abandoned;

  /** One allocation. */
  final class Block {
    final long bytes;
    private final Claim claim;

    private Block(Driver.Address pointer, long bytes) {
      this.bytes = bytes;
      claim = new Claim(this, pointer, bytes, dropped);
      claims.add(claim);
    }

    long address() {
      if (!claims.contains(claim)) {
        throw new IllegalStateException(
            "the tensor's GPU memory was freed when its owner was closed; copy it before that");
      }
      return claim.pointer.value();
    }

    void free() {
      release(claim);
    }
  }

  private static final class Claim extends PhantomReference<Block> {
    final Driver.Address pointer;
    final long bytes;

    Claim(Block block, Driver.Address pointer, long bytes, ReferenceQueue<Block> queue) {
      super(block, queue);
      this.pointer = pointer;
      this.bytes = bytes;
    }
  }

  DeviceHeap(int device) {
    this.device = device;
  }

  /**
   * Allocates memory with undefined contents.
   * @param makeRoom called if the device is full, to free the memory that the caller can spare
   */
  Block allocate(long bytes, Runnable makeRoom) {
    freeDropped();
    Driver.Address pointer = new Driver.Address();
    int code = Driver.code(() -> JCudaDriver.cuMemAlloc(pointer, bytes));
    if (code == CUresult.CUDA_ERROR_OUT_OF_MEMORY) {
      makeRoom.run();
      collect();
      code = Driver.code(() -> JCudaDriver.cuMemAlloc(pointer, bytes));
    }
    if (code == CUresult.CUDA_ERROR_OUT_OF_MEMORY) {
      throw full(bytes);
    }
    Driver.check("cuMemAlloc", code);
    return new Block(pointer, bytes);
  }

  /** Forces a garbage collection, since the JVM does not know that the device is full. Direct buffers do the same. */
  private void collect() {
    System.gc();
    try {
      for (Reference<?> next = dropped.remove(COLLECTION_WAIT_MS);
          next != null;
          next = dropped.remove(COLLECTION_WAIT_MS)) {
        release((Claim) next);
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  /** Stops freeing memory on a device whose work has timed out. Freeing would block on that work, or corrupt it. */
  void abandon() {
    abandoned = true;
  }

  boolean isAbandoned() {
    return abandoned;
  }

  void freeDropped() {
    for (Reference<?> next = dropped.poll(); next != null; next = dropped.poll()) {
      release((Claim) next);
    }
  }

  private void release(Claim claim) {
    if (!abandoned && claims.remove(claim)) {
      Driver.check("cuMemFree", () -> JCudaDriver.cuMemFree(claim.pointer));
    }
  }

  private IllegalStateException full(long bytes) {
    long[] free = new long[1];
    long[] total = new long[1];
    Driver.check("cuMemGetInfo", () -> JCudaDriver.cuMemGetInfo(free, total));
    long held = claims.stream().mapToLong(claim -> claim.bytes).sum();
    return new IllegalStateException(
        String.format(
            Locale.ROOT,
            "GPU %d is out of memory: gradwire needs %s more and holds %s, and %s of %s are free;"
                + " lower the batch size or the framework's cache, use a codec with less state, or"
                + " keep the state on the host with GRADWIRE_KERNELS=vector",
            device,
            size(bytes),
            size(held),
            size(free[0]),
            size(total[0])));
  }

  private static String size(long bytes) {
    return bytes < 1 << 20
        ? (bytes + 1023) / 1024 + " KiB"
        : String.format(Locale.ROOT, "%.1f MiB", bytes / 0x1p20);
  }
}
