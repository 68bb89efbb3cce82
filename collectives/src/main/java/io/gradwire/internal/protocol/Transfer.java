package io.gradwire.internal.protocol;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.codec.CorruptTermException;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.watch.Effort;
import org.jspecify.annotations.Nullable;

/** One end, send or receive, of moving a tensor between two members outside the rounds. A {@link Lane} runs it. */
public interface Transfer {
  /** The largest size of a chunk, which is sent as one message. */
  int MAX_PIECE_BYTES = 256 * 1024;

  /** The prefix of {@link #what} for a notice. A notice is a single chunk that need not be received: a receive that does not accept it gets the next transfer, and its send succeeds even if the peer has gone. */
  String NOTICE = "a notice";

  /** The rank at the other end. */
  int rank();

  boolean sends();

  /** Describes what both ends must agree on, worded to follow "rank 2 sends". */
  String what();

  /** Whether a receive accepts the announced description. {@link #pieces} may depend on it. */
  default boolean accepts(String announced) {
    return what().equals(announced);
  }

  long timeoutNs();

  long pieces();

  /** Encodes a chunk. {@code serial} is the number of messages sent to that member so far. */
  void encode(long piece, long serial, PagedFrame out);

  /**
   * Decodes a chunk.
   * @throws CorruptTermException if the chunk is corrupt
   */
  void decode(long piece, Frame frame);

  /** Ends the transfer, and returns the tensor to the caller. This is the last call, and must not block. */
  void end(@Nullable RuntimeException failure);

  /** Returns the transfer's statistics, once it has ended. */
  default Effort effort() {
    return Effort.NONE;
  }

  /** Returns the start of an error message about this transfer. */
  default String heading() {
    return (sends() ? "send to rank " : "receive from rank ") + rank() + ": ";
  }
}
