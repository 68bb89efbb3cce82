package io.gradwire.server;

import io.gradwire.GradwireException;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import java.util.concurrent.CompletableFuture;

/**
 * One client's handle to a tensor on the parameter servers. Any thread may call it. Calls on one
 * tensor run one at a time in the order in which they were made; calls on different tensors run
 * concurrently.
 *
 * <p>A client is a <em>worker</em> of the tensor from its first push until it closes the tensor.
 * Under {@code sync} and {@code ssp} the other workers wait for it. Nobody waits for a client that
 * only pulls.
 *
 * <p>A call survives broken connections and server restarts, and its push is applied exactly once.
 * It ends by the call timeout, or by the join timeout if a server cannot be reached. After a {@link
 * GradwireException} or an interrupt, the push may have been applied on only some servers, and
 * every later call fails.
 *
 * <p>An asynchronous call checks its arguments and returns at once. The tensors passed to it belong
 * to the library until the library completes the future. Do not implement this interface; later
 * versions add methods.
 */
public interface ServerTensor extends AutoCloseable {
  Layout layout();

  /**
   * Sends an update, and returns once every server has applied it and, if the server has a state
   * folder, synced it to disk. Under {@code sync} that is when the round completes. Under {@code
   * ssp} the call also waits until this worker's next push would be within the bound on its lead.
   *
   * <p>An update that contains NaN, infinity or a value beyond 1e12 (1e24 under {@code mean} and
   * {@code sum}) is left out and changes no residual. The receipt reports this.
   *
   * @param update only read, never changed
   * @param weight the update's weight in the round's mean, usually its number of examples; 0 if the
   *     worker has nothing to add
   * @throws NonFiniteException if 32 updates in a row have been left out
   */
  Receipt push(Tensor update, double weight);

  /** The asynchronous form of {@link #push}. */
  CompletableFuture<Receipt> pushAsync(Tensor update, double weight);

  /**
   * Overwrites {@code out} with the servers' values. Workers under {@code sync} all get the same
   * bits. For any other client, an update that is applied during the pull may show in only some of
   * the values.
   *
   * @return the version; see {@link Receipt#version}
   */
  long pull(Tensor out);

  /** The asynchronous form of {@link #pull}. */
  CompletableFuture<Long> pullAsync(Tensor out);

  /**
   * Pushes and then pulls, in one round trip. {@code out} may be the same tensor as {@code update}.
   */
  Receipt pushPull(Tensor update, double weight, Tensor out);

  /** The asynchronous form of {@link #pushPull}. */
  CompletableFuture<Receipt> pushPullAsync(Tensor update, double weight, Tensor out);

  /**
   * Sets the learning rate for this client's later pushes, for example to follow a schedule. A
   * round uses the rate of its lowest contributing rank.
   *
   * @throws IllegalStateException if the update rule has no learning rate
   */
  void setRate(double rate);

  /**
   * Stops being a worker, fails unfinished calls, and discards this client's residuals. The tensor
   * stays on the servers.
   */
  @Override
  void close();
}
