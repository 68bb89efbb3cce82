package io.gradwire.djl.internal;

import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.pytorch.engine.PtNDArray;
import ai.djl.pytorch.jni.JniUtils;
import ai.djl.training.GradientCollector;
import java.util.Collections;
import java.util.Set;
import java.util.WeakHashMap;

/**
 * Collects gradients on the calling thread, so that workers can share a JVM.
 *
 * <p>PyTorch records gradients for each thread apart. But DJL's own collector refuses to open while
 * any other is open, and zeroes the gradients of every model in the JVM.
 */
public final class ThreadGradientCollector implements GradientCollector {
  /** The models that a thread has trained, of which a GAN has two. */
  private static final ThreadLocal<Set<Block>> TRAINED =
      ThreadLocal.withInitial(() -> Collections.newSetFromMap(new WeakHashMap<>()));

  private final boolean wasRecording = JniUtils.isGradMode();

  private ThreadGradientCollector(Block block) {
    TRAINED.get().add(block);
    JniUtils.setGradMode(true);
  }

  /** Any engine but PyTorch gives its own collector. */
  public static GradientCollector open(Engine engine, Block block) {
    return engine.getEngineName().equals("PyTorch")
        ? new ThreadGradientCollector(block)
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
    TRAINED.get().stream()
        .flatMap(block -> block.getParameters().values().stream())
        .filter(Parameter::isInitialized)
        .map(Parameter::getArray)
        .filter(array -> !array.isReleased() && array.hasGradient())
        .forEach(array -> JniUtils.zeroGrad((PtNDArray) array));
  }

  @Override
  public void close() {
    JniUtils.setGradMode(wasRecording);
  }
}
