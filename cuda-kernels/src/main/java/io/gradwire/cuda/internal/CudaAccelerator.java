package io.gradwire.cuda.internal;

import static io.gradwire.cuda.internal.CudaDriver.check;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Accelerator;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import jcuda.driver.JCudaDriver;

/**
 * The {@link Accelerator} for NVIDIA GPUs, which compress-core finds through {@link
 * java.util.ServiceLoader}.
 */
public final class CudaAccelerator implements Accelerator {
  /** The PTX is built with CUDA 12.0. */
  private static final int MIN_DRIVER_VERSION = 12_000;

  /** {@code cudaStreamPerThread}, which refers to a different stream on each thread. */
  private static final long PER_THREAD_STREAM = 2;

  /** A scratch pool keeps at most the device's memory divided by this. */
  private static final int POOL_MEMORY_DIVISOR = 64;

  private final Map<Integer, CudaDevice> gpus = new ConcurrentHashMap<>();
  private int version;
  private int deviceCount;

  @Override
  public void probe() {
    Optional<String> failure = NativeLoader.load("jcuda.driver.JCudaDriver");
    if (failure.isPresent()) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "the CUDA driver cannot be loaded (%s); a GPU needs NVIDIA's driver 525 or later, on"
                  + " x86-64 Linux or Windows",
              failure.get()));
    }
    int[] result = new int[1];
    check("cuDriverGetVersion", () -> JCudaDriver.cuDriverGetVersion(result));
    version = result[0];
    check("cuInit", () -> JCudaDriver.cuInit(0));
    if (version < MIN_DRIVER_VERSION) {
      throw new IllegalStateException(
          "the driver supports CUDA "
              + versionText()
              + ", and the kernels need 12.0; install driver 525 or later");
    }
    check("cuDeviceGetCount", () -> JCudaDriver.cuDeviceGetCount(result));
    deviceCount = result[0];
    if (deviceCount == 0) {
      throw new IllegalStateException(
          "the CUDA driver sees no device; check nvidia-smi and CUDA_VISIBLE_DEVICES");
    }
  }

  private String versionText() {
    return version / 1000 + "." + version % 1000 / 10;
  }

  @Override
  public int deviceCount() {
    return deviceCount;
  }

  @Override
  public String describeDriver() {
    String blas =
        CublasHandle.loadFailure()
            .map(why -> "without cuBLAS 12 (" + why + ")")
            .orElse("with cuBLAS 12");
    return "driver for CUDA " + versionText() + ", " + blas;
  }

  @Override
  public String describe(int device) {
    return DeviceInfo.of(device).toString();
  }

  private CudaDevice cudaDevice(int device) {
    if (device < 0 || device >= deviceCount) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "there is no GPU %d; the driver sees %d, numbered from 0 (see CUDA_VISIBLE_DEVICES)",
              device,
              deviceCount));
    }
    return gpus.computeIfAbsent(device, CudaDevice::new);
  }

  @Override
  public Tensor wrap(
      int device, long address, long length, DataType type, long stream, Runnable beforeUse) {
    if (length < 0 || length > Long.MAX_VALUE / type.bytes()) {
      throw new IllegalArgumentException(
          "the length is " + length + "; pass the number of elements");
    }
    if (address % type.bytes() != 0) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the address 0x%x is not aligned for %s; pass that of the first element",
              address,
              type));
    }
    if (stream == PER_THREAD_STREAM) {
      throw new IllegalArgumentException(
          "cudaStreamPerThread means another stream on the threads that gradwire uses; pass a"
              + " stream of your own, or synchronize it and pass 0");
    }
    CudaDevice cudaDevice = cudaDevice(device);
    if (length > 0) {
      cudaDevice.requireOnDevice(address, "the address");
      cudaDevice.requireOnDevice(
          address + length * type.bytes() - 1, "the end of " + length + " elements");
    }
    return SegmentedTensor.of(
        CudaBuffer.borrowed(cudaDevice, address, type, CudaDriver.wrapStream(stream), beforeUse),
        length,
        type);
  }

  @Override
  public Kernels open(int device, Kernels host) {
    CudaDevice cudaDevice = cudaDevice(device);
    return new CudaKernels(
        new CudaWorkspace(
            cudaDevice,
            host,
            PinnedStagingBuffers.DEADLINE,
            cudaDevice.deviceInfo.totalBytes() / POOL_MEMORY_DIVISOR));
  }
}
