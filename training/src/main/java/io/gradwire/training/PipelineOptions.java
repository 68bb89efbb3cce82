package io.gradwire.training;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Compression;

/**
 * How a {@link Pipeline} trains. Of a world of S·R ranks, rank r is stage r mod S of replica r / S.
 * Immutable.
 */
public final class PipelineOptions {
  private final int stages;
  private final int microBatches;
  private final ActivationOptions activations;
  private final Compression gradients;

  private PipelineOptions(
      int stages, int microBatches, ActivationOptions activations, Compression gradients) {
    if (stages < 1) {
      throw new IllegalArgumentException("stages is " + stages + "; it must be 1 or more");
    }
    if (microBatches < 1) {
      throw new IllegalArgumentException(
          "microBatches is " + microBatches + "; it must be 1 or more");
    }
    this.stages = stages;
    this.microBatches = microBatches;
    this.activations = requireNonNull(activations, "activations");
    this.gradients = requireNonNull(gradients, "gradients");
  }

  /** Options for the given number of stages, with 8 micro-batches and no compression. */
  public static PipelineOptions ofStages(int stages) {
    return new PipelineOptions(stages, 8, ActivationOptions.of("none"), Compression.parse("none"));
  }

  /**
   * Sets the maximum number of micro-batches that a batch is split into. A step with S stages and M
   * micro-batches takes as long as M + S - 1 micro-batches take in the slowest stage.
   */
  public PipelineOptions microBatches(int count) {
    return new PipelineOptions(stages, count, activations, gradients);
  }

  /** How activations and their gradients travel between stages. */
  public PipelineOptions activations(ActivationOptions options) {
    return new PipelineOptions(stages, microBatches, options, gradients);
  }

  /** How the replicas of a stage reduce their gradients, or exchange their local updates. */
  public PipelineOptions gradients(Compression compression) {
    return new PipelineOptions(stages, microBatches, activations, compression);
  }

  /** As {@link #activations(ActivationOptions)}, with a spec and the default place for buffers. */
  public PipelineOptions activations(String spec) {
    return activations(ActivationOptions.of(spec));
  }

  /** As {@link #gradients(Compression)}, with a spec. */
  public PipelineOptions gradients(String spec) {
    return gradients(Compression.parse(spec));
  }

  public int stages() {
    return stages;
  }

  public int microBatches() {
    return microBatches;
  }

  public ActivationOptions activations() {
    return activations;
  }

  public Compression gradients() {
    return gradients;
  }
}
