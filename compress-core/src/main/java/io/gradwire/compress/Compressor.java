package io.gradwire.compress;

import java.io.UncheckedIOException;
import java.nio.file.Path;

/**
 * Turns tensors of one layout into frames and back. One thread at a time may use it. Do not
 * implement this interface; later versions add methods. For a codec of your own, see {@link
 * CodecProvider}.
 */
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

  /**
   * Saves the state: the residual, the momentum, and the count of steps that sets the warm-up. The
   * file is replaced atomically and synced, so a crash leaves the old one or the new one. Missing
   * folders are created.
   *
   * @throws UncheckedIOException if the file cannot be written; the old one is then untouched
   */
  void save(Path file);

  /**
   * Replaces the state with a saved one, and so continues bit for bit as the compressor that saved
   * it would have. The codec and its momentum must be the same, and so must the names, shapes and
   * kinds of the parts. The other options and the order of the parts may differ. If this throws,
   * the state is untouched.
   *
   * @throws CheckpointException if the file is damaged, too new, or does not fit this compressor
   * @throws UncheckedIOException if it is missing or unreadable
   */
  void restore(Path file);

  /** Frees the state and the threads. */
  @Override
  void close();
}
