package io.gradwire;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Tensor;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/**
 * The operations that move tensors between the members of a group.
 *
 * <p>All members must make the same calls in the same order, except for {@link #send} and {@link
 * #receive}. A list argument holds one tensor for each rank. Its tensors may differ in length but
 * must have the same type; {@link Tensor#split} makes such a list. If the group has continued
 * without a rank, or a rank is left out of a round, the data that would have come from it is zero
 * and {@link Round#contributors} does not list it. On a worker that has yet to join or rejoin an
 * elastic group, every call throws {@link NotJoinedException}.
 *
 * <p>An asynchronous call checks its arguments and returns. The library owns its tensors until it
 * completes the future; cancelling the future neither stops the call nor releases them. Calls run
 * in the order in which they were made, so a blocking call first waits for earlier asynchronous
 * ones. Sends and receives run concurrently with the other calls, and any thread may make them.
 *
 * <p>If the group fails, a blocking call throws a {@link GradwireException} and an asynchronous
 * call fails its future with one. Do not implement this interface; later versions add methods.
 */
public interface Collectives {
  /** Returns this worker's rank, which never changes. */
  int rank();

  /** Returns the number of ranks in the group, present or not, which never changes. */
  int size();

  /**
   * Returns the same operations with their data compressed. Every member gets the same bits, so a
   * sender's own contribution also goes through the codec. These calls keep no residual; a {@link
   * GradientReducer} does.
   *
   * @throws IllegalArgumentException if the compression works only with a reducer
   */
  Collectives compressed(Compression compression);

  /**
   * Combines the members' tensors in place, with the same bits on every rank. Sums run in fp32 and
   * in rank order; with sites, the sites determine a fixed order. Without compression, NaN and
   * infinity follow IEEE 754.
   */
  Round allReduce(Tensor tensor, ReduceOp op);

  /** The asynchronous form of {@link #allReduce}. */
  CompletableFuture<Round> allReduceAsync(Tensor tensor, ReduceOp op);

  /**
   * Overwrites every member's tensor with the root's.
   *
   * @throws IllegalStateException on every rank, if the group has continued without the root; no
   *     tensor has changed
   */
  Round broadcast(Tensor tensor, int root);

  /** The asynchronous form of {@link #broadcast}. */
  CompletableFuture<Round> broadcastAsync(Tensor tensor, int root);

  /**
   * Combines element {@code r} of every member's inputs into the output of rank {@code r}. The
   * output may be the input for this worker's own rank.
   */
  Round reduceScatter(List<? extends Tensor> inputs, Tensor output, ReduceOp op);

  /** The asynchronous form of {@link #reduceScatter}. */
  CompletableFuture<Round> reduceScatterAsync(
      List<? extends Tensor> inputs, Tensor output, ReduceOp op);

  /**
   * Copies the input of each rank {@code r} into element {@code r} of every member's outputs. The
   * input may be the output for this worker's own rank.
   */
  Round allGather(Tensor input, List<? extends Tensor> outputs);

  /** The asynchronous form of {@link #allGather}. */
  CompletableFuture<Round> allGatherAsync(Tensor input, List<? extends Tensor> outputs);

  /**
   * Sends element {@code r} of the inputs to rank {@code r}, and receives element {@code r} of the
   * outputs from it. No output may overlap an input.
   */
  Round allToAll(List<? extends Tensor> inputs, List<? extends Tensor> outputs);

  /** The asynchronous form of {@link #allToAll}. */
  CompletableFuture<Round> allToAllAsync(
      List<? extends Tensor> inputs, List<? extends Tensor> outputs);

  /**
   * Sends a tensor to another rank, and returns once the caller may reuse the tensor. Tensors from
   * one rank to another arrive exactly once and in order.
   *
   * <p>In an elastic group, make a send and its receive between the same two collective calls. Both
   * first wait for their worker's earlier asynchronous collective calls. A receive gets only a
   * tensor that was sent since the last {@linkplain Communicator#joinPoint join point}, and the
   * next join point drops the tensors that were not received. A send or a receive that finds no
   * partner makes all later ones in that direction fail, unless members have just changed and the
   * direction was used in an earlier step.
   *
   * @throws IllegalStateException if the other end is not in the elastic group, or if the program's
   *     sends and receives between the two ranks have turned out to lie in different steps
   */
  void send(Tensor tensor, int to);

  /** The asynchronous form of {@link #send}. */
  CompletableFuture<Void> sendAsync(Tensor tensor, int to);

  /**
   * Overwrites a tensor with the next one that the given rank sends. Both must have the same
   * length, type and compression.
   *
   * @throws IllegalStateException in the same cases as {@link #send}, and if the group is elastic
   *     and the sender goes on to its next collective call without sending
   */
  void receive(Tensor tensor, int from);

  /** The asynchronous form of {@link #receive}. */
  CompletableFuture<Void> receiveAsync(Tensor tensor, int from);
}
