package io.gradwire.experiments.model;

/**
 * The size of a transformer.
 *
 * @param width the hidden size, a multiple of {@link #HEAD_WIDTH}
 * @param context the context length in bytes
 */
public record TransformerDimensions(int layers, int width, int context) {
  public static final int HEAD_WIDTH = 32;
  static final int VOCABULARY_SIZE = 256;

  /** The width of the hidden layer of each MLP, as a multiple of the model's width. */
  static final int MLP_EXPANSION = 4;

  long parameters() {
    long norm = 2L * width;
    long attention = norm + (width + 1L) * 4 * width;
    long mlp =
        norm + (width + 1L) * MLP_EXPANSION * width + ((long) MLP_EXPANSION * width + 1) * width;
    return (long) VOCABULARY_SIZE * width
        + layers * (attention + mlp)
        + norm
        + (width + 1L) * VOCABULARY_SIZE;
  }
}
