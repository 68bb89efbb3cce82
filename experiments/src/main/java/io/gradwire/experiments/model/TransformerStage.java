package io.gradwire.experiments.model;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.ndarray.types.SparseFormat;
import ai.djl.nn.AbstractBlock;
import ai.djl.nn.Activation;
import ai.djl.nn.Parameter;
import ai.djl.nn.core.Embedding;
import ai.djl.nn.core.Linear;
import ai.djl.nn.norm.LayerNorm;
import ai.djl.training.ParameterStore;
import ai.djl.training.initializer.Initializer;
import ai.djl.util.PairList;
import java.util.Random;

/**
 * One pipeline stage, or the whole, of a causal pre-norm transformer. The first stage embeds bytes,
 * and the last returns the logits of the next bytes. A parameter's initial values depend only on
 * the seed and its name, and not on how the model is split.
 *
 * <p>Positions are encoded as an attention penalty that grows with distance (ALiBi). With learned
 * positions, such a small model would learn only bigram statistics for hundreds of steps.
 */
final class TransformerStage extends AbstractBlock {

  /** The heads' ALiBi slopes decrease from 1 towards this value. */
  private static final double MIN_SLOPE = 1.0 / 16;

  private static final float EPSILON = 1e-5f;

  private final TransformerDimensions size;
  private final long seed;
  private final int firstLayer;
  private final int endLayer;

  /**
   * For each query and key, the key's position minus the query's, or -infinity if the key comes
   * later.
   */
  private final float[] offsets;

  private final float[] slopes;

  TransformerStage(TransformerDimensions size, long seed, int stage, int stages) {
    this.size = size;
    this.seed = seed;
    firstLayer = stage * size.layers() / stages;
    endLayer = (stage + 1) * size.layers() / stages;
    int width = size.width();
    if (isFirstStage()) {
      declare("bytes", gaussian("bytes", 1), TransformerDimensions.VOCABULARY_SIZE, width);
    }
    for (int layer = firstLayer; layer < endLayer; layer++) {
      String name = "layer" + layer;
      declareNorm(name + ".attention.norm");
      declareLinear(name + ".attention.in", width, 3 * width);
      declareLinear(name + ".attention.out", width, width);
      declareNorm(name + ".mlp.norm");
      declareLinear(name + ".mlp.in", width, TransformerDimensions.MLP_EXPANSION * width);
      declareLinear(name + ".mlp.out", TransformerDimensions.MLP_EXPANSION * width, width);
    }
    if (isLastStage()) {
      declareNorm("head.norm");
      declareLinear("head", width, TransformerDimensions.VOCABULARY_SIZE);
    }
    int context = size.context();
    offsets = new float[context * context];
    for (int query = 0; query < context; query++) {
      for (int key = 0; key < context; key++) {
        offsets[query * context + key] = key <= query ? key - query : Float.NEGATIVE_INFINITY;
      }
    }
    slopes = new float[width / TransformerDimensions.HEAD_WIDTH];
    for (int head = 0; head < slopes.length; head++) {
      slopes[head] = (float) StrictMath.pow(MIN_SLOPE, (double) head / slopes.length);
    }
  }

  private boolean isFirstStage() {
    return firstLayer == 0;
  }

  private boolean isLastStage() {
    return endLayer == size.layers();
  }

  Shape inputShape(int batch) {
    return isFirstStage()
        ? new Shape(batch, size.context())
        : new Shape(batch, size.context(), size.width());
  }

  @Override
  public Shape[] getOutputShapes(Shape[] inputs) {
    return new Shape[] {
      new Shape(
          inputs[0].get(0),
          size.context(),
          isLastStage() ? TransformerDimensions.VOCABULARY_SIZE : size.width())
    };
  }

  private void declareNorm(String name) {
    declare(name + ".weight", Initializer.ONES, size.width());
    declare(name + ".bias", Initializer.ZEROS, size.width());
  }

  private void declareLinear(String name, int inputs, int outputs) {
    declare(name + ".weight", gaussian(name, 1 / Math.sqrt(3.0 * inputs)), outputs, inputs);
    declare(name + ".bias", Initializer.ZEROS, outputs);
  }

  private void declare(String name, Initializer initializer, long... shape) {
    addParameter(
        Parameter.builder()
            .setName(name)
            .setType(Parameter.Type.OTHER)
            .optShape(new Shape(shape))
            .optInitializer(initializer)
            .build());
  }

  /**
   * {@link Random} and String.hashCode are fully specified, so every JVM gets the same initial
   * values.
   */
  private Initializer gaussian(String name, double deviation) {
    return (manager, shape, type) -> {
      Random random =
          new Random((new Random(seed).nextLong() ^ name.hashCode()) * 0x9e3779b97f4a7c15L);
      float[] values = new float[Math.toIntExact(shape.size())];
      for (int i = 0; i < values.length; i++) {
        values[i] = (float) (deviation * random.nextGaussian());
      }
      return manager.create(values, shape);
    };
  }

  @Override
  protected NDList forwardInternal(
      ParameterStore store, NDList inputs, boolean training, PairList<String, Object> options) {
    NDArray x = inputs.singletonOrThrow();
    ForwardPass pass = new ForwardPass(store, x.getManager(), training);
    if (isFirstStage()) {
      x = Embedding.embedding(x, pass.value("bytes"), SparseFormat.DENSE).head();
    }
    for (int layer = firstLayer; layer < endLayer; layer++) {
      x = x.add(pass.attention("layer" + layer + ".attention", x));
      x = x.add(pass.mlp("layer" + layer + ".mlp", x));
    }
    return new NDList(isLastStage() ? pass.linear("head", pass.norm("head.norm", x)) : x);
  }

  /**
   * One forward pass. DJL attaches a result to its first operand's manager, so the first operand
   * must never be a weight.
   */
  private final class ForwardPass {
    private final ParameterStore store;
    private final boolean training;
    private final NDArray penalty;

    /**
     * An array and not a Java number, because DJL would free a number's memory before the backward
     * pass uses it.
     */
    private final NDArray scale;

    ForwardPass(ParameterStore store, NDManager manager, boolean training) {
      this.store = store;
      this.training = training;
      scale = manager.create((float) (1 / Math.sqrt(TransformerDimensions.HEAD_WIDTH)));
      penalty =
          manager
              .create(offsets, new Shape(size.context(), size.context()))
              .mul(manager.create(slopes, new Shape(slopes.length, 1, 1)));
    }

    NDArray value(String name) {
      return store.getValue(parameters.get(name), penalty.getDevice(), training);
    }

    NDArray norm(String name, NDArray x) {
      return LayerNorm.layerNorm(
              x, new Shape(size.width()), value(name + ".weight"), value(name + ".bias"), EPSILON)
          .head();
    }

    NDArray linear(String name, NDArray x) {
      return Linear.linear(x, value(name + ".weight"), value(name + ".bias")).head();
    }

    NDArray mlp(String name, NDArray x) {
      return linear(name + ".out", Activation.relu(linear(name + ".in", norm(name + ".norm", x))));
    }

    NDArray attention(String name, NDArray x) {
      // Queries, keys and values, each as batch x head x position x feature.
      NDList parts =
          linear(name + ".in", norm(name + ".norm", x))
              .reshape(x.size(0), size.context(), -1, TransformerDimensions.HEAD_WIDTH)
              .transpose(0, 2, 1, 3)
              .split(3, 1);
      NDArray queries = parts.get(0).mul(scale);
      NDArray attentionWeights =
          queries.matMul(parts.get(1).transpose(0, 1, 3, 2)).add(penalty).softmax(-1);
      return linear(
          name + ".out",
          attentionWeights.matMul(parts.get(2)).transpose(0, 2, 1, 3).reshape(x.getShape()));
    }
  }
}
