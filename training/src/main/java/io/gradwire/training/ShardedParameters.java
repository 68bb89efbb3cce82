package io.gradwire.training;

import io.gradwire.Communicator;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.training.internal.shard.DefaultShardedParameters;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/**
 * A model's weights, sharded ZeRO-style. Each of a group's N members owns 1/N of every part: the
 * exact fp32 master weights, their gradient and the optimizer's state.
 *
 * <p>All members make the same calls in the same order, from one thread at a time. Asynchronous
 * calls follow the rules of {@link io.gradwire.Collectives}. Close this before its communicator. Do
 * not implement it; later versions add methods.
 *
 * <p>A shard has no other copy. When an elastic group loses a member, the others go back to the
 * checkpoint that they last saved or resumed from, and divide it among themselves. The rest of that
 * step has no effect: gathered weights are undefined, reductions have no contributors, and {@link
 * #update} loads the checkpoint without calling the optimizer. So loop by {@link #step}. Without a
 * checkpoint, or in a group that is not elastic, every call after a loss throws a {@link
 * GroupLostException}.
 *
 * <p>Parameters that are opened on the same communicator again, with the same name and layout,
 * continue their run if they have the weights that the last ones closed with. Their checkpoints
 * then replace the earlier ones.
 */
public interface ShardedParameters extends AutoCloseable {
  /** The pass that weights are gathered for. Later versions may add constants. */
  enum Pass {
    /** Gathers the weights from their owners. */
    FORWARD,
    /**
     * Gathers the same bits as the forward pass: from inside the site if the site has this step's
     * second copy, and otherwise from the owners.
     */
    BACKWARD
  }

  /**
   * This worker's range of a part, as fp32 tensors of one length, which belong to the library. The
   * range may be empty. Do not implement this interface; later versions add methods.
   */
  interface Shard {
    Layout.Part part();

    /** Where the range starts in the part. */
    long offset();

    /** The master weights, for the optimizer to overwrite. */
    Tensor weights();

    /** The result of the part's last {@link ShardedParameters#reduce} in this step, or zero. */
    Tensor gradient();

    /** The optimizer's state tensors, which checkpoints include. A statistic has none. */
    List<Tensor> state();
  }

  /**
   * Shards the lowest rank's initial weights among the group's current members, all of which must
   * call this.
   *
   * @param name distinguishes this model from the group's other models
   * @param initial the weights of the whole layout; they are not needed after the call
   * @throws IllegalArgumentException if a compression needs a reducer, or the length is not the
   *     layout's
   * @throws MismatchException if the ranks' names, layouts or options differ
   */
  static ShardedParameters open(
      Communicator world, String name, Layout layout, Tensor initial, ShardingOptions options) {
    return new DefaultShardedParameters(world, name, layout, initial, options);
  }

  /**
   * Returns a part's full weights in fp32, with the same bits on every member. The tensor belongs
   * to the library and is valid until {@link #release}. Only compressed and frozen parts go through
   * the weights' codec.
   *
   * @throws IllegalStateException if the part has been gathered and not released
   */
  Tensor gather(String part, Pass pass);

  /**
   * The asynchronous form of {@link #gather}, for fetching a layer's weights while the previous
   * layer computes.
   */
  CompletableFuture<Tensor> gatherAsync(String part, Pass pass);

  /**
   * Waits for a part's gather to end, and returns its memory to the library. It involves no other
   * rank.
   */
  void release(String part);

  /**
   * Gives each owner its range of the weighted mean of a part's gradients. Only compressed parts go
   * through the gradients' codec, and a statistic's mean is unweighted. A rank with weight 0, or
   * with NaN or infinity in this part, is left out of the mean.
   *
   * @param gradient the mean over this rank's examples, as long as the part; it is not changed
   * @param weight the number of those examples
   * @throws IllegalArgumentException if the part is frozen
   * @throws NonFiniteException on every rank, when one rank has been left out of this part for NaN
   *     or infinity 32 times in a row
   */
  Round reduce(String part, Tensor gradient, double weight);

  /** The asynchronous form of {@link #reduce}. */
  CompletableFuture<Round> reduceAsync(String part, Tensor gradient, double weight);

  /** This worker's range of a part's reduced gradient, such as for a norm over the whole model. */
  Tensor gradient(String part);

  /**
   * Ends a step: waits for the asynchronous calls, has the optimizer change this worker's shard of
   * each part that is not frozen, and zeroes the gradients. It sends nothing unless a member has
   * been lost.
   *
   * @param optimizer runs on the calling thread, and must not keep a shard's weights, since second
   *     copies are dropped only here
   */
  void update(Consumer<Shard> optimizer);

  /** The number of updates so far, including those of a restored checkpoint. */
  long step();

  /** Overwrites an fp32 tensor of the whole layout with the exact master weights. */
  void gatherExact(Tensor weights);

  /**
   * Writes this worker's shards, residuals and the step to its own file in a folder, which all
   * ranks may share. Once all ranks have written theirs, it deletes older checkpoints except the
   * previous one.
   *
   * @throws UncheckedIOException if the folder cannot be listed or the file written; the other
   *     ranks then get a {@link CheckpointException}, and earlier checkpoints are unchanged
   */
  void save(Path folder);

  /**
   * Loads the newest complete checkpoint in the ranks' folders, which any number of workers may
   * have saved. Returns false if no rank has one.
   *
   * @throws CheckpointException on every rank, if a file is missing, damaged, foreign or too new;
   *     nothing has changed
   */
  boolean resume(Path folder);

  /**
   * Frees resources and leaves the site's sub-group. Wait for the asynchronous calls first.
   *
   * @throws GroupLostException if a loss has undone steps that have not been made again
   */
  @Override
  void close();
}
