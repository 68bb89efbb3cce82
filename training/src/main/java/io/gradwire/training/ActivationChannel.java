package io.gradwire.training;

import io.gradwire.Communicator;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.training.internal.activation.ActivationReceiver;
import io.gradwire.training.internal.activation.ActivationSender;
import java.nio.file.Path;
import java.util.concurrent.CompletableFuture;

/**
 * One end of the connection between two neighbouring stages of a pipeline. Activations go
 * downstream and their gradients upstream, each in the order in which they were sent. Under {@code
 * aqsgd} both ends keep a <i>buffer</i> for each sample, which holds its last activations, and only
 * the quantized difference is sent. One thread at a time may use an end. Do not implement these
 * interfaces; later versions add methods.
 *
 * <p>A call that rejects an argument changes nothing. Any other failure, such as a full disk
 * ({@link java.io.UncheckedIOException}) or a lost peer, ends the channel, and the other end throws
 * {@link io.gradwire.GroupLostException} with the cause. No wait outlasts the call timeout.
 *
 * <p>The channel shares one ordered stream with the tensors that the two ranks {@link
 * Communicator#send} each other, so receive both in the order in which they were sent.
 */
public interface ActivationChannel extends AutoCloseable {
  /**
   * Opens the earlier stage's end, and waits for the peer to open the other.
   *
   * @throws io.gradwire.MismatchException at both ends, if their specs differ
   * @throws IllegalStateException if this communicator has an open channel with that peer
   */
  static Upstream toNext(Communicator world, int peer, ActivationOptions options) {
    return ActivationSender.open(world, peer, options);
  }

  /** Opens the later stage's end. It waits and throws as {@link #toNext} does. */
  static Downstream fromPrevious(Communicator world, int peer, ActivationOptions options) {
    return ActivationReceiver.open(world, peer, options);
  }

  /** Starts reading the buffers of these samples from disk in the background. */
  void prefetch(long[] samples);

  /** The bytes of activations or gradients that this end has sent, with their headers. */
  long bytesSent();

  /** Saves this end's buffers, atomically. */
  void save(Path file);

  /**
   * Replaces this end's buffers with saved ones. A sample whose buffers then differ between the
   * ends is sent uncompressed once. To compare the buffers, the next batch's send waits until the
   * later stage asks for that batch. If only the later stage restores while batches flow, the
   * comparison happens after the earlier stage has received a gradient sent since the restore.
   *
   * @throws io.gradwire.compress.CheckpointException if the file is damaged; nothing has changed
   */
  void restore(Path file);

  /**
   * Waits for queued messages to be sent, each for at most the peer timeout, then frees the buffers
   * and their file. It does not wait for the peer to close.
   */
  @Override
  void close();

  /** The earlier stage's end. */
  interface Upstream extends ActivationChannel {
    /**
     * Encodes a batch and queues it for sending. The caller may reuse the tensor on return. The
     * call blocks only while 1,024 messages or 256 MiB are queued, or after a {@link #restore}. A
     * call that waits on a full queue may learn of the peer's failure only at the call timeout.
     *
     * @param samples an id for each sample, which stays the same from epoch to epoch
     * @param shape the shape of one sample; the tensor holds the samples end to end
     */
    CompletableFuture<Void> send(long[] samples, long[] shape, Tensor activations);

    /** Overwrites a tensor with the gradient of the oldest batch that still awaits its gradient. */
    void receive(Tensor gradient);
  }

  /** The later stage's end. */
  interface Downstream extends ActivationChannel {
    /** Waits for the next batch and describes it. {@link #receive} then reads its activations. */
    Batch next();

    /** Overwrites a tensor with the next batch's activations. */
    void receive(Tensor activations);

    /**
     * Encodes and queues the gradient of the oldest batch that still awaits its gradient. The
     * caller may reuse the tensor on return.
     */
    CompletableFuture<Void> send(Tensor gradient);
  }

  /** Describes a received batch. The returned arrays are copies that belong to the caller. */
  interface Batch {
    long[] samples();

    /** The shape of one sample. */
    long[] shape();

    DataType dataType();
  }
}
