package io.gradwire.cuda.internal;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import jcuda.Pointer;
import jcuda.driver.CUstream;
import jcuda.driver.JCudaDriver;

/**
 * Launches kernels on a stream, after checking their arguments against the parameter types in the
 * PTX.
 */
final class KernelLauncher {
  private static final int SLOT_BYTES = 32;
  private static final int MAX_ARGUMENTS = 12;

  private final PtxModules ptxModules;
  private final CUstream stream;
  private final ByteBuffer argumentSlots =
      ByteBuffer.allocateDirect(MAX_ARGUMENTS * SLOT_BYTES).order(ByteOrder.LITTLE_ENDIAN);

  /** Element n is the argument list for a kernel with n parameters. */
  private final Pointer[] argumentLists = new Pointer[MAX_ARGUMENTS + 1];

  KernelLauncher(PtxModules ptxModules, CUstream stream) {
    this.ptxModules = ptxModules;
    this.stream = stream;
    Pointer[] slotPointers = new Pointer[MAX_ARGUMENTS];
    Arrays.setAll(
        slotPointers, slot -> Pointer.to(argumentSlots.slice(slot * SLOT_BYTES, SLOT_BYTES)));
    Arrays.setAll(argumentLists, count -> Pointer.to(Arrays.copyOf(slotPointers, count)));
  }

  /** Returns how many thread blocks of a kernel the device can run at once. */
  int residentBlocks(String kernel) {
    return ptxModules.entry(kernel).residentBlocks();
  }

  /**
   * Launches a kernel with enough thread blocks for its work, up to the number that can run at
   * once.
   *
   * @param perBlock how much of the work one block processes at a time
   */
  void launch(String kernel, long work, long perBlock, Object... arguments) {
    PtxModules.KernelEntry entry = ptxModules.entry(kernel);
    List<String> types = new ArrayList<>(arguments.length);
    for (int i = 0; i < arguments.length; i++) {
      types.add(putArgument(argumentSlots.position(i * SLOT_BYTES), arguments[i]));
    }
    if (!types.equals(entry.parameters())) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "the kernel %s takes %s, not %s; rebuild gradwire-cuda-kernels",
              kernel,
              entry.parameters(),
              types));
    }
    int blocks =
        (int) Math.max(1, Math.min(entry.residentBlocks(), (work + perBlock - 1) / perBlock));
    Pointer argumentList = argumentLists[arguments.length];
    CudaDriver.check(
        kernel,
        () ->
            JCudaDriver.cuLaunchKernel(
                entry.handle(),
                blocks,
                1,
                1,
                PtxModules.THREADS_PER_BLOCK,
                1,
                1,
                0,
                stream,
                argumentList,
                null));
  }

  /** Writes an argument, and returns its type in PTX. */
  private static String putArgument(ByteBuffer slot, Object argument) {
    if (argument instanceof DeviceTensorDescriptor descriptor) {
      descriptor.writeTo(slot);
      return "b8[" + DeviceTensorDescriptor.BYTES + "]";
    } else if (argument instanceof Long number) {
      slot.putLong(number);
      return "u64";
    } else if (argument instanceof Float number) {
      slot.putFloat(number);
      return "f32";
    }
    slot.putInt(argument instanceof Boolean flag ? (flag ? 1 : 0) : (Integer) argument);
    return "u32";
  }
}
