package io.gradwire.cuda.internal;

import static io.gradwire.cuda.internal.CudaDriver.check;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Locale;
import jcuda.driver.CUdevice;
import jcuda.driver.CUdevice_attribute;
import jcuda.driver.JCudaDriver;

/**
 * The properties of a GPU, which the driver reports without creating a context.
 *
 * @param capability the compute capability times ten, such as 90 for sm_90
 */
record DeviceInfo(
    CUdevice handle, String name, int capability, int multiprocessors, long totalBytes) {
  static DeviceInfo of(int device) {
    CUdevice handle = new CUdevice();
    check("cuDeviceGet", () -> JCudaDriver.cuDeviceGet(handle, device));
    byte[] name = new byte[256];
    check("cuDeviceGetName", () -> JCudaDriver.cuDeviceGetName(name, name.length - 1, handle));
    long[] totalBytes = new long[1];
    check("cuDeviceTotalMem", () -> JCudaDriver.cuDeviceTotalMem(totalBytes, handle));
    String padded = new String(name, UTF_8);
    return new DeviceInfo(
        handle,
        padded.substring(0, padded.indexOf('\0')),
        10 * attribute(handle, CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
            + attribute(handle, CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        attribute(handle, CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        totalBytes[0]);
  }

  private static int attribute(CUdevice handle, int attribute) {
    int[] value = new int[1];
    check("cuDeviceGetAttribute", () -> JCudaDriver.cuDeviceGetAttribute(value, attribute, handle));
    return value[0];
  }

  @Override
  public String toString() {
    return String.format(
        Locale.ROOT,
        "%s, sm_%d, %d multiprocessors, %d MiB",
        name,
        capability,
        multiprocessors,
        totalBytes >> 20);
  }
}
