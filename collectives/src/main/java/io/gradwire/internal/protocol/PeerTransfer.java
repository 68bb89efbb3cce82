package io.gradwire.internal.protocol;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.watch.CallStats;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/**
 * One end, send or receive, of moving a tensor between two members outside the rounds. A {@link
 * PeerTransferQueue} runs it.
 */
public interface PeerTransfer {
  /** The largest size of a chunk, which is sent as one message. */
  int MAX_CHUNK_BYTES = 256 * 1024;

  /**
   * The prefix of {@link #description} for a notice. A notice is a single chunk that need not be
   * received: a receive that does not accept it gets the next transfer, and its send succeeds even
   * if the peer has gone.
   */
  String NOTICE = "a notice";

  /** The rank at the other end. */
  int rank();

  boolean isSend();

  /** Describes what both ends must agree on, worded to follow "rank 2 sends". */
  String description();

  /** Whether a receive accepts the announced description. {@link #chunks} may depend on it. */
  default boolean accepts(String announced) {
    return description().equals(announced);
  }

  long timeoutNs();

  long chunks();

  /** Encodes a chunk. {@code serial} is the number of messages sent to that member so far. */
  void encode(long chunk, long serial, PagedFrame out);

  /**
   * Decodes a chunk.
   *
   * @throws CorruptAddendException if the chunk is corrupt
   */
  void decode(long chunk, Frame frame);

  /**
   * Returns the transfer's future. The protocol's thread completes it, so its callbacks must not
   * block.
   */
  CompletableFuture<Void> completion();

  /** Ends the transfer, and returns the tensor to the caller. This is the last call. */
  default void complete(@Nullable RuntimeException failure) {
    if (failure == null) {
      completion().complete(null);
    } else {
      completion().completeExceptionally(failure);
    }
  }

  /** Returns the transfer's statistics, once it has ended. */
  default CallStats stats() {
    return CallStats.NONE;
  }

  /** Returns the start of an error message about this transfer. */
  default String errorPrefix() {
    return (isSend() ? "send to rank " : "receive from rank ") + rank() + ": ";
  }
}
