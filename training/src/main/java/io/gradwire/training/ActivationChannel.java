package io.gradwire.training;

import io.gradwire.Communicator;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.training.internal.activation.DownstreamEnd;
import io.gradwire.training.internal.activation.UpstreamEnd;
import java.nio.file.Path;
import java.util.concurrent.CompletableFuture;

/**
 * One end of the boundary between two stages of a pipeline. Activations go downstream and their
 * gradients upstream, each in the order in which they were sent. One thread at a time may use it.
 * Do not implement these interfaces; later versions add methods.
 *
 * <p>A refused argument changes nothing. Any other failure, such as a full disk ({@link
 * java.io.UncheckedIOException}) or a lost peer, ends the channel, and the other end throws {@link
 * io.gradwire.GroupLostException} with the cause. Every wait ends by the call timeout.
 *
 * <p>Messages keep their order with the tensors that the two ranks {@link Communicator#send} each
 * other, so receive both in the order in which they were sent.
 */
public interface ActivationChannel extends AutoCloseable {
  /**
   * Opens the earlier stage's end, and waits for the peer to open the other.
   *
   * @throws io.gradwire.MismatchException at both ends, if their specs differ
   * @throws IllegalStateException if this communicator has an open channel with that peer
   */
  static Upstream toNext(Communicator world, int peer, ActivationOptions options) {
    return UpstreamEnd.open(world, peer, options);
  }

  /** Opens the later stage's end, as {@link #toNext} does the earlier's. */
  static Downstream fromPrevious(Communicator world, int peer, ActivationOptions options) {
    return DownstreamEnd.open(world, peer, options);
  }

  /** Says which samples come soon, so that their buffers are read from disk meanwhile. */
  void prefetch(long[] samples);

  /** The bytes of activations or gradients that this end has sent, with their headers. */
  long bytesSent();

  /** Saves this end's buffers, atomically. */
  void save(Path file);

  /**
   * Replaces this end's buffers. What the ends then do not share is sent whole. To find that out,
   * the next batch's send waits until the later stage asks for that batch. If only the later stage
   * restores while batches flow, that happens once the earlier has received a later gradient.
   *
   * @throws io.gradwire.compress.CheckpointException if the file is damaged; nothing has changed
   */
  void restore(Path file);

  /**
   * Lets queued messages leave, and frees the buffers and their file. The peer need not close too.
   */
  @Override
  void close();

  /** The earlier stage's end. */
  interface Upstream extends ActivationChannel {
    /**
     * Encodes a batch, and returns while it is on its way. The tensor is free again on return. It
     * waits only while 1,024 messages or 256 MiB are queued, or after a {@link #restore}.
     *
     * @param samples an id for each, which stays the same from epoch to epoch
     * @param shape of one sample; the tensor holds the samples end to end
     */
    CompletableFuture<Void> send(long[] samples, long[] shape, Tensor activations);

    /** Overwrites a tensor with the gradient of the oldest batch that has had none. */
    void receive(Tensor gradient);
  }

  /** The later stage's end. */
  interface Downstream extends ActivationChannel {
    /** Waits for the next batch, and says what it is. {@link #receive} then takes it. */
    Batch next();

    /** Overwrites a tensor with the next batch's activations. */
    void receive(Tensor activations);

    /** Encodes the gradient of the oldest batch that has had none. The tensor is free on return. */
    CompletableFuture<Void> send(Tensor gradient);
  }

  /** What a batch holds. The arrays are the caller's own copies. */
  interface Batch {
    long[] samples();

    /** Of one sample. */
    long[] shape();

    DataType dataType();
  }
}
