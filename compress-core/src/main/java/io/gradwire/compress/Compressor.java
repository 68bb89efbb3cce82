package io.gradwire.compress;

import java.io.UncheckedIOException;
import java.nio.file.Path;

/**
 * Compresses tensors of one layout into frames, and decompresses them. One thread at a time may use
 * it. Do not implement this interface; later versions add methods. For a custom codec, see {@link
 * CodecProvider}.
 */
public interface Compressor extends AutoCloseable {
  /**
   * Runs one step: adds the tensor to the compressor's state, if it has any, and encodes what is to
   * be sent. The tensor is only read. The compressor owns the frame, which is valid until the next
   * call of this method.
   *
   * @throws NonFiniteException if the compressor has state, and the tensor holds NaN or infinity or
   *     could overflow that state
   * @throws IllegalArgumentException if the tensor's length is not the layout's
   */
  Frame compress(Tensor tensor);

  /**
   * Overwrites the tensor with the decoded frame. The frame may come from any compressor with the
   * same compression and layout. No state changes.
   *
   * @throws CorruptFrameException if the frame is malformed, or has another compression or layout;
   *     the tensor is then untouched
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
   * Replaces the state with a saved one, so that this compressor continues bit for bit as the
   * saving one would have. The codec and its momentum must be the same, and so must the names,
   * shapes and kinds of the parts. The other options and the order of the parts may differ. If this
   * throws, the state is untouched.
   *
   * @throws CheckpointException if the file is damaged, too new, or does not match this compressor
   * @throws UncheckedIOException if the file is missing or unreadable
   */
  void restore(Path file);

  /** Frees the state and the threads. */
  @Override
  void close();
}
