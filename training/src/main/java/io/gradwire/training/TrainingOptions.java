package io.gradwire.training;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import java.nio.file.Path;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * The settings of the one call that trains a model, such as {@code GradwireDl4j.train}. Give every
 * worker the same. Immutable.
 */
public final class TrainingOptions {
  private final Path folder;
  private int epochs = 1;
  private int batchSize = 32;
  private long seed = 1;
  private long saveEvery = 1000;
  private @Nullable ReplicaOptions replica;
  private @Nullable Communicator communicator;

  private TrainingOptions(Path folder) {
    this.folder = requireNonNull(folder, "folder");
  }

  /**
   * Options for a job that keeps its checkpoints and its exported model in a folder, which all
   * workers may share.
   */
  public static TrainingOptions of(Path folder) {
    return new TrainingOptions(folder);
  }

  private TrainingOptions copy() {
    TrainingOptions copy = new TrainingOptions(folder);
    copy.epochs = epochs;
    copy.batchSize = batchSize;
    copy.seed = seed;
    copy.saveEvery = saveEvery;
    copy.replica = replica;
    copy.communicator = communicator;
    return copy;
  }

  private static void requirePositive(String option, long value) {
    if (value < 1) {
      throw new IllegalArgumentException(option + " is " + value + "; it must be 1 or more");
    }
  }

  /** Trains until {@link Replica#epoch} is this number. The default is 1. */
  public TrainingOptions epochs(int count) {
    requirePositive("epochs", count);
    TrainingOptions next = copy();
    next.epochs = count;
    return next;
  }

  public int epochs() {
    return epochs;
  }

  /** The samples in one worker's batch. The default is 32. */
  public TrainingOptions batchSize(int samples) {
    requirePositive("batchSize", samples);
    TrainingOptions next = copy();
    next.batchSize = samples;
    return next;
  }

  public int batchSize() {
    return batchSize;
  }

  /** The seed of the samples' order. The default is 1. */
  public TrainingOptions seed(long value) {
    TrainingOptions next = copy();
    next.seed = value;
    return next;
  }

  public long seed() {
    return seed;
  }

  /** The steps between two checkpoints. The default is 1,000. The end of an epoch saves too. */
  public TrainingOptions saveEvery(long steps) {
    requirePositive("saveEvery", steps);
    TrainingOptions next = copy();
    next.saveEvery = steps;
    return next;
  }

  public long saveEvery() {
    return saveEvery;
  }

  /** The compression spec. The default is {@code local}, or {@code int4} with parameter servers. */
  public TrainingOptions compression(String spec) {
    return replica(ReplicaOptions.of(spec));
  }

  /** Like {@link #compression}, with gradient accumulation or sharding. */
  public TrainingOptions replica(ReplicaOptions options) {
    TrainingOptions next = copy();
    next.replica = requireNonNull(options, "options");
    return next;
  }

  /** The replica's options, or empty for the default. */
  public Optional<ReplicaOptions> replica() {
    return Optional.ofNullable(replica);
  }

  /**
   * Trains in this group, and leaves it open. By default the call opens and closes {@link
   * Communicator#fromEnvironment}, which it can skip if the job has finished already.
   */
  public TrainingOptions communicator(Communicator world) {
    TrainingOptions next = copy();
    next.communicator = requireNonNull(world, "world");
    return next;
  }

  public Optional<Communicator> communicator() {
    return Optional.ofNullable(communicator);
  }

  public Path folder() {
    return folder;
  }
}
