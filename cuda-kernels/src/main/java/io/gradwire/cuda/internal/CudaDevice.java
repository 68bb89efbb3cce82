package io.gradwire.cuda.internal;

import static io.gradwire.cuda.internal.CudaDriver.check;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Locale;
import java.util.function.Consumer;
import jcuda.Pointer;
import jcuda.driver.CUcontext;
import jcuda.driver.CUmemorytype;
import jcuda.driver.CUpointer_attribute;
import jcuda.driver.CUresult;
import jcuda.driver.JCudaDriver;
import org.jspecify.annotations.Nullable;

/**
 * An initialized GPU: its primary context, which is shared with frameworks, and gradwire's kernels
 * and allocations in that context. It lasts as long as the JVM, and any thread may use it.
 */
final class CudaDevice {
  private static final int MIN_COMPUTE_CAPABILITY = 70;

  final int index;
  final DeviceInfo deviceInfo;
  final DeviceAllocationTracker heap;
  private final CUcontext context = new CUcontext();
  private @Nullable PtxModules ptxModules;

  /** Used for direct reads and writes of tensors, which belong to no workspace. */
  private @Nullable PinnedStagingBuffers staging;

  private final Object stagingLock = new Object();

  CudaDevice(int index) {
    this.index = index;
    deviceInfo = DeviceInfo.of(index);
    heap = new DeviceAllocationTracker(index);
    check(
        "cuDevicePrimaryCtxRetain",
        () -> JCudaDriver.cuDevicePrimaryCtxRetain(context, deviceInfo.handle()));
  }

  /**
   * Keeps the device's context current on this thread. Closing it restores the previous context.
   */
  interface ContextScope extends AutoCloseable {
    @Override
    void close();
  }

  ContextScope pushContext() {
    check("cuCtxPushCurrent", () -> JCudaDriver.cuCtxPushCurrent(context));
    return () -> check("cuCtxPopCurrent", () -> JCudaDriver.cuCtxPopCurrent(new CUcontext()));
  }

  /** Loads the kernels on first use. The context must be current. */
  synchronized PtxModules ptxModules() {
    if (deviceInfo.capability() < MIN_COMPUTE_CAPABILITY) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "GPU %d (%s) is older than the kernels, which need sm_70; set"
                  + " GRADWIRE_KERNELS=vector",
              index,
              deviceInfo));
    }
    if (ptxModules == null) {
      ptxModules = new PtxModules(deviceInfo.multiprocessors());
    }
    return ptxModules;
  }

  /** Runs copies through the device's shared staging buffers, and waits for them to finish. */
  void transfer(Consumer<PinnedStagingBuffers> copies) {
    synchronized (stagingLock) {
      try (ContextScope scope = pushContext()) {
        if (staging == null) {
          staging = new PinnedStagingBuffers(this, PinnedStagingBuffers.DEADLINE);
        }
        try {
          copies.accept(staging);
        } finally {
          staging.await();
        }
      }
    }
  }

  /**
   * Rejects an address outside this device's memory, since a kernel fault would destroy the
   * context.
   */
  void requireOnDevice(long address, String description) {
    try (ContextScope scope = pushContext()) {
      boolean onDevice =
          attribute(CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address)
              == CUmemorytype.CU_MEMORYTYPE_DEVICE;
      int owner = attribute(CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address);
      if (!onDevice || owner != index) {
        throw new IllegalArgumentException(
            String.format(
                Locale.ROOT,
                "%s (0x%x) is %s, not on GPU %d; check the device, the address and the length, and"
                    + " wrap host memory with Tensor.wrap",
                description,
                address,
                onDevice ? "on GPU " + owner : "in no GPU's memory",
                index));
      }
    }
  }

  /** Returns -1 for an address that the driver does not know. */
  private static int attribute(int attribute, long address) {
    ByteBuffer value = ByteBuffer.allocateDirect(Long.BYTES).order(ByteOrder.LITTLE_ENDIAN);
    int code =
        CudaDriver.resultCode(
            () ->
                JCudaDriver.cuPointerGetAttribute(
                    Pointer.to(value), attribute, CudaDriver.pointerTo(address)));
    if (code == CUresult.CUDA_ERROR_INVALID_VALUE) {
      return -1;
    }
    check("cuPointerGetAttribute", code);
    return value.getInt(0);
  }
}
