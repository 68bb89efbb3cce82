package io.gradwire.djl.internal;

import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/**
 * Saves and restores the state of PyTorch's random generator, which dropout uses. DJL cannot read
 * that state, so a save draws a seed from the generator, reseeds the generator with it, and stores
 * the seed.
 */
final class TorchRandomState {
  private TorchRandomState() {}

  static byte[] reseed(NDManager manager) {
    try (NDManager scope = manager.newSubManager()) {
      long seed = scope.randomInteger(0, Integer.MAX_VALUE, new Shape(1), DataType.INT64).getLong();
      seed(manager, seed);
      return ByteBuffer.allocate(Long.BYTES).order(ByteOrder.LITTLE_ENDIAN).putLong(seed).array();
    }
  }

  /** Restores what {@link #reseed} returned. State that another framework saved is ignored. */
  static void restore(NDManager manager, byte[] state) {
    if (state.length == Long.BYTES) {
      seed(manager, ByteBuffer.wrap(state).order(ByteOrder.LITTLE_ENDIAN).getLong());
    }
  }

  /**
   * Seeds only PyTorch. {@code Engine.setRandomSeed} would also change how DJL shuffles, and
   * differently on different ranks.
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
