package io.gradwire.djl.internal;

import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.pytorch.engine.PtNDArray;
import ai.djl.pytorch.jni.JniUtils;
import ai.djl.training.GradientCollector;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.Collections;
import java.util.Deque;
import java.util.Set;
import java.util.WeakHashMap;

/**
 * Collects gradients on the calling thread, so that workers can share a JVM.
 *
 * <p>PyTorch records gradients for each thread apart. But DJL's own collector refuses to open while
 * any other is open, and zeroes the gradients of every model in the JVM.
 *
 * <p>It also keeps the numbers of scalar operations alive: see {@link NDArrayCreationWatcher}. An
 * exchange that runs behind the passes can start a garbage collection at any time.
 */
public final class ThreadLocalGradientCollector implements GradientCollector {
  /** The models that each thread has trained. There can be several, as in a GAN. */
  private static final ThreadLocal<Set<Block>> TRAINED_BLOCKS =
      ThreadLocal.withInitial(() -> Collections.newSetFromMap(new WeakHashMap<>()));

  /** A collector may stay open for a whole run, so it forgets the oldest numbers beyond these. */
  private static final int MAX_SCALARS = 1 << 15;

  private final boolean wasRecording = JniUtils.isGradMode();
  private final Deque<ByteBuffer> scalars = new ArrayDeque<>();
  private final NDArrayCreationWatcher watch = new NDArrayCreationWatcher(this::retainScalar);

  private ThreadLocalGradientCollector(Block block) {
    TRAINED_BLOCKS.get().add(block);
    JniUtils.setGradMode(true);
  }

  private void retainScalar(ByteBuffer buffer) {
    if (buffer.capacity() <= Double.BYTES) {
      if (scalars.size() == MAX_SCALARS) {
        scalars.removeFirst();
      }
      scalars.addLast(buffer);
    }
  }

  /**
   * Opens a collector for the calling thread. For an engine other than PyTorch, returns the
   * engine's own collector.
   */
  public static GradientCollector open(Engine engine, Block block) {
    return engine.getEngineName().equals("PyTorch")
        ? new ThreadLocalGradientCollector(block)
        : engine.newGradientCollector();
  }

  @Override
  public void backward(NDArray target) {
    try (NDArray ones = target.onesLike()) {
      JniUtils.backward((PtNDArray) target, (PtNDArray) ones, false, false);
    }
  }

  @Override
  public void zeroGradients() {
    TRAINED_BLOCKS.get().stream()
        .flatMap(block -> block.getParameters().values().stream())
        .filter(Parameter::isInitialized)
        .map(Parameter::getArray)
        .filter(array -> !array.isReleased() && array.hasGradient())
        .forEach(array -> JniUtils.zeroGrad((PtNDArray) array));
  }

  @Override
  public void close() {
    JniUtils.setGradMode(wasRecording);
    watch.close();
    scalars.clear();
  }
}
