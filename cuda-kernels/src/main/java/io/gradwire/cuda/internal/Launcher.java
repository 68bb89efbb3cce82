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

/** Launches kernels on a stream, after checking their arguments against the parameter types in the PTX. */
final class Launcher {
  private static final int SLOT_BYTES = 32;
  private static final int MAX_ARGUMENTS = 12;

  private final Program program;
  private final CUstream stream;
  private final ByteBuffer slots =
      ByteBuffer.allocateDirect(MAX_ARGUMENTS * SLOT_BYTES).order(ByteOrder.LITTLE_ENDIAN);

  /** Element n is the argument list for a kernel with n parameters. */
  private final Pointer[] lists = new Pointer[MAX_ARGUMENTS + 1];

  Launcher(Program program, CUstream stream) {
    this.program = program;
    this.stream = stream;
    Pointer[] each = new Pointer[MAX_ARGUMENTS];
    Arrays.setAll(each, slot -> Pointer.to(slots.slice(slot * SLOT_BYTES, SLOT_BYTES)));
    Arrays.setAll(lists, count -> Pointer.to(Arrays.copyOf(each, count)));
  }

  /** Returns how many thread blocks of a kernel the device can run at once. */
  int residentBlocks(String kernel) {
    return program.entry(kernel).blocks();
  }

  /**
   * Launches a kernel with enough thread blocks for its work, up to the number that can run at once.
   * @param perBlock how much of the work one block processes at a time
   */
  void launch(String kernel, long work, long perBlock, Object... arguments) {
    Program.Entry entry = program.entry(kernel);
    List<String> types = new ArrayList<>(arguments.length);
    for (int i = 0; i < arguments.length; i++) {
      types.add(put(slots.position(i * SLOT_BYTES), arguments[i]));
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
    int blocks = (int) Math.max(1, Math.min(entry.blocks(), (work + perBlock - 1) / perBlock));
    Pointer list = lists[arguments.length];
    Driver.check(
        kernel,
        () ->
            JCudaDriver.cuLaunchKernel(
                entry.handle(), blocks, 1, 1, Program.THREADS, 1, 1, 0, stream, list, null));
  }

  /** Writes an argument, and returns its type in PTX. */
  private static String put(ByteBuffer slot, Object argument) {
    if (argument instanceof View view) {
      view.put(slot);
      return "b8[" + View.BYTES + "]";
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
