package io.gradwire.internal.protocol;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.codec.CorruptTermException;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.watch.Effort;
import org.jspecify.annotations.Nullable;

/** One end of sending a tensor to one other member, outside the rounds. */
public interface Transfer {
  /** The most bytes in a piece, which is one message. */
  int MAX_PIECE_BYTES = 256 * 1024;

  /**
   * How {@link #what} starts for a notice. That is one piece which nobody need take: a receive that
   * does not accept it gets what follows, and its send succeeds if the peer has gone.
   */
  String NOTICE = "a notice";

  /** The rank at the other end. */
  int rank();

  boolean sends();

  /** What both ends must agree on, worded to follow "rank 2 sends". */
  String what();

  /** Whether a receive takes what was announced. {@link #pieces} may depend on it. */
  default boolean accepts(String announced) {
    return what().equals(announced);
  }

  long timeoutNs();

  long pieces();

  /** Writes a piece. {@code serial} counts the messages to that member so far. */
  void encode(long piece, long serial, PagedFrame out);

  /**
   * Reads a piece.
   *
   * @throws CorruptTermException if it is bad
   */
  void decode(long piece, Frame frame);

  /** The last call, which must not block: the tensor is the caller's again. */
  void end(@Nullable RuntimeException failure);

  /** What it took, once it has ended. */
  default Effort effort() {
    return Effort.NONE;
  }

  /** How errors about it start. */
  default String heading() {
    return (sends() ? "send to rank " : "receive from rank ") + rank() + ": ";
  }
}
