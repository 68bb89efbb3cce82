package io.gradwire.training;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import java.nio.file.Path;
import java.util.concurrent.CompletableFuture;

/**
 * One end of the boundary between two stages of a pipeline. Activations go downstream and their
 * gradients upstream, each in the order in which they were sent. One thread at a time may use it.
 * Do not implement these interfaces; later versions add methods.
 */
public interface ActivationChannel extends AutoCloseable {
  /** Opens the earlier stage's end. */
  static Upstream toNext(Communicator world, int peer, ActivationOptions options) {
    requireNonNull(options);
    throw new UnsupportedOperationException();
  }

  /** Opens the later stage's end. */
  static Downstream fromPrevious(Communicator world, int peer, ActivationOptions options) {
    requireNonNull(options);
    throw new UnsupportedOperationException();
  }

  /** Says which samples come soon, so that their buffers are read from disk meanwhile. */
  void prefetch(long[] samples);

  /** The bytes of activations or gradients that this end has sent, with their headers. */
  long bytesSent();

  /** Saves this end's buffers, atomically. */
  void save(Path file);

  /** Replaces this end's buffers. What the other end then lacks is sent whole. */
  void restore(Path file);

  @Override
  void close();

  /** The earlier stage's end. */
  interface Upstream extends ActivationChannel {
    /**
     * Encodes a batch, and returns while it is on its way. The tensor is free again on return.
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

  /** What a batch holds. */
  interface Batch {
    long[] samples();

    /** Of one sample. */
    long[] shape();

    DataType dataType();
  }
}
