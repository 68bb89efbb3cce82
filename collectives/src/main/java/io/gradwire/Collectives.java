package io.gradwire;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Tensor;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/**
 * The calls that move tensors between the members of a group.
 *
 * <p>All members make the same calls in the same order, {@link #send} and {@link #receive} aside.
 * Lists have one tensor for each rank, of any lengths and of one type; {@link Tensor#split} makes
 * them. Where the group has gone on without a rank, or a rank is left out, what would have come
 * from it is zero and {@link Round#contributors} lacks it.
 *
 * <p>An asynchronous call checks its arguments, and returns. Its tensors belong to the library
 * until that completes the future; cancelling the future neither ends the call nor frees them.
 * Calls run in the order in which they were made, so a blocking one first waits for the
 * asynchronous ones before it. Sends and receives run beside the other calls, and any thread may
 * make them.
 *
 * <p>A call throws a {@link GradwireException} if the group fails, and an asynchronous one fails
 * its future so. Do not implement this interface; later versions add methods.
 */
public interface Collectives {
  /** This worker's rank, constant for life. */
  int rank();

  /** The world size, constant for life. */
  int size();

  /**
   * The same calls with their data compressed. Every member gets the same bits, so a sender's own
   * share goes through the codec too. Single calls keep no residual; a reducer does.
   *
   * @throws IllegalArgumentException if the compression needs a reducer
   */
  Collectives compressed(Compression compression);

  /**
   * Combines the members' tensors in place, with the same bits on every rank. Sums run in fp32, in
   * the order of ranks, or with sites in an order that they fix. Without compression, NaN and
   * infinity follow IEEE 754.
   */
  Round allReduce(Tensor tensor, ReduceOp op);

  /** The asynchronous form of {@link #allReduce}. */
  CompletableFuture<Round> allReduceAsync(Tensor tensor, ReduceOp op);

  /**
   * Overwrites every member's tensor with the root's.
   *
   * @throws IllegalStateException on every rank, if the group has gone on without the root; no
   *     tensor has changed
   */
  Round broadcast(Tensor tensor, int root);

  /** The asynchronous form of {@link #broadcast}. */
  CompletableFuture<Round> broadcastAsync(Tensor tensor, int root);

  /**
   * Combines the members' inputs for each rank into that rank's output, which may be its own input.
   */
  Round reduceScatter(List<? extends Tensor> inputs, Tensor output, ReduceOp op);

  /** The asynchronous form of {@link #reduceScatter}. */
  CompletableFuture<Round> reduceScatterAsync(
      List<? extends Tensor> inputs, Tensor output, ReduceOp op);

  /** Gives every member every member's input, by rank. The input may be this rank's output. */
  Round allGather(Tensor input, List<? extends Tensor> outputs);

  /** The asynchronous form of {@link #allGather}. */
  CompletableFuture<Round> allGatherAsync(Tensor input, List<? extends Tensor> outputs);

  /** Gives each rank the input that is meant for it. No output may overlap an input. */
  Round allToAll(List<? extends Tensor> inputs, List<? extends Tensor> outputs);

  /** The asynchronous form of {@link #allToAll}. */
  CompletableFuture<Round> allToAllAsync(
      List<? extends Tensor> inputs, List<? extends Tensor> outputs);

  /**
   * Sends a tensor to another rank, and returns once its memory is free again. Tensors from one
   * rank to another arrive once and in order, apart from all other calls. In a group that workers
   * can join, make a send and its receive between the same two collective calls, while none is
   * unfinished: a joiner starts at such a call, and so has missed half of a pair that straddles it.
   *
   * @throws IllegalStateException if the group goes on without that rank, or if either end has
   *     joined the running group and pairs straddle a collective call
   */
  void send(Tensor tensor, int to);

  /** The asynchronous form of {@link #send}. */
  CompletableFuture<Void> sendAsync(Tensor tensor, int to);

  /**
   * Overwrites a tensor with the next that a rank sends, which has the same length, type and
   * compression.
   *
   * @throws IllegalStateException as {@link #send} does
   */
  void receive(Tensor tensor, int from);

  /** The asynchronous form of {@link #receive}. */
  CompletableFuture<Void> receiveAsync(Tensor tensor, int from);
}
