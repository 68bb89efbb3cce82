package io.gradwire.djl.internal;

import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/**
 * PyTorch's random generator, which dropout draws from. DJL cannot read its state, so a save gives
 * it a state that is known: a seed that the generator itself has drawn.
 */
final class TorchGenerator {
  private TorchGenerator() {}

  static byte[] reseed(NDManager manager) {
    try (NDManager scope = manager.newSubManager()) {
      long seed = scope.randomInteger(0, Integer.MAX_VALUE, new Shape(1), DataType.INT64).getLong();
      seed(manager, seed);
      return ByteBuffer.allocate(Long.BYTES).order(ByteOrder.LITTLE_ENDIAN).putLong(seed).array();
    }
  }

  /** Ignores the state of another framework. */
  static void restore(NDManager manager, byte[] state) {
    if (state.length == Long.BYTES) {
      seed(manager, ByteBuffer.wrap(state).order(ByteOrder.LITTLE_ENDIAN).getLong());
    }
  }

  /**
   * {@code Engine.setRandomSeed} would also change how DJL shuffles, and not alike on all ranks.
   */
  private static void seed(NDManager manager, long seed) {
    try {
      Class.forName("ai.djl.pytorch.jni.JniUtils", true, manager.getClass().getClassLoader())
          .getMethod("setSeed", long.class)
          .invoke(null, seed);
    } catch (ReflectiveOperationException e) {
      throw new IllegalStateException(
          "cannot seed PyTorch for a checkpoint; use DJL 0.36.0 and its PyTorch engine", e);
    }
  }
}
