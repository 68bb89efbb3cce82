package io.gradwire.server;

import io.gradwire.GradwireException;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import java.util.concurrent.CompletableFuture;

/**
 * A client's use of one tensor on the servers. Any thread may call. Calls run one at a time in the
 * order in which they were made, and those of different tensors run at once.
 *
 * <p>A client is a <em>worker</em> of the tensor from its first push until it closes it, and under
 * {@code sync} and {@code ssp} the others wait for it. One that only pulls holds nobody up.
 *
 * <p>A call outlasts broken connections and restarts of a server, and its push is applied exactly
 * once. It ends by the call timeout, or by the join timeout if a server cannot be reached. After a
 * {@link GradwireException} or an interrupt, its push may have been applied on some servers, and
 * every later call fails.
 *
 * <p>An asynchronous call checks its arguments, and returns. Its tensors belong to the library
 * until that completes the future. Do not implement this interface; later versions add methods.
 */
public interface ServerTensor extends AutoCloseable {
  Layout layout();

  /**
   * Sends an update, and returns once every server has applied it and, if it keeps its state, has
   * synced it to disk. Under {@code sync} that is when the round closes. Under {@code ssp} it also
   * waits until this worker's next push would be within the bound.
   *
   * <p>An update with NaN or infinity, or beyond 1e12 (1e24 under {@code mean} and {@code sum}), is
   * left out and changes no residual; the receipt says so.
   *
   * @param update is only read
   * @param weight the number of examples behind it, by which a round weighs it; 0 for a worker that
   *     has nothing to add
   * @throws NonFiniteException when 32 in a row have been left out
   */
  Receipt push(Tensor update, double weight);

  /** The asynchronous form of {@link #push}. */
  CompletableFuture<Receipt> pushAsync(Tensor update, double weight);

  /**
   * Overwrites a tensor with the servers' values. Workers under {@code sync} get the same bits. For
   * anyone else, updates that come during the pull may show in only some of the values.
   *
   * @return see {@link Receipt#version}
   */
  long pull(Tensor out);

  /** The asynchronous form of {@link #pull}. */
  CompletableFuture<Long> pullAsync(Tensor out);

  /** A push and then a pull, in one round trip. {@code out} may be the update. */
  Receipt pushPull(Tensor update, double weight, Tensor out);

  /** The asynchronous form of {@link #pushPull}. */
  CompletableFuture<Receipt> pushPullAsync(Tensor update, double weight, Tensor out);

  /**
   * Sets the learning rate of this client's later pushes, for a schedule. A round takes that of its
   * lowest contributing rank.
   *
   * @throws IllegalStateException if the rule has no rate
   */
  void setRate(double rate);

  /**
   * Stops being a worker, ends unfinished calls, and drops this client's residuals. The tensor
   * stays on the servers.
   */
  @Override
  void close();
}
