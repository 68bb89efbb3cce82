package io.gradwire.compress;

/** Turns tensors of one layout into frames and back. One thread at a time may use it. */
public interface Compressor extends AutoCloseable {
  /**
   * Runs one whole step: adds the tensor to the compressor's state, if it has any, and encodes what
   * is to be sent. The tensor is only read. The frame is valid until the next call of this method.
   *
   * @throws NonFiniteException if the compressor has state and the tensor would corrupt it
   * @throws IllegalArgumentException if the tensor's length is not the layout's
   */
  Frame compress(Tensor tensor);

  /**
   * Overwrites the tensor with what the frame holds. The frame may come from any compressor of the
   * same compression and layout. No state changes.
   *
   * @throws CorruptFrameException if it does not, or is malformed; the tensor is then untouched
   */
  void decompress(Frame frame, Tensor tensor);

  /** Frees the state and the threads. */
  @Override
  void close();
}
