package io.gradwire.internal.protocol;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.telemetry.CallStats;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;

/**
 * One end, send or receive, of moving a tensor between two members outside the rounds. A {@link
 * PeerTransferQueue} runs it.
 */
public abstract class PeerTransfer {
  /** The usual size of a chunk. It is small enough that encoding, sending and decoding overlap. */
  public static final int CHUNK_BYTES = 64 * 1024;

  /**
   * The prefix of the description for a notice. A notice is a single chunk that need not be
   * received: a receive that does not accept it gets the next transfer, and its send succeeds even
   * if the peer has gone.
   */
  public static final String NOTICE = "a notice";

  /** The rank at the other end. */
  public final int rank;

  public final boolean isSend;

  /** The protocol's thread completes it, so its callbacks must not block. */
  public final CompletableFuture<Void> completion = new CompletableFuture<>();

  final Duration timeout;

  /** What both ends must agree on, worded to follow "rank 2 sends". */
  protected final String description;

  protected PeerTransfer(int rank, boolean isSend, String description, Duration timeout) {
    this.rank = rank;
    this.isSend = isSend;
    this.description = description;
    this.timeout = timeout;
  }

  /** Whether a receive accepts the announced description. {@link #chunks} may depend on it. */
  public boolean accepts(String announced) {
    return description.equals(announced);
  }

  public abstract long chunks();

  /** Encodes a chunk. {@code serial} is the number of messages sent to that member so far. */
  public abstract void encode(long chunk, long serial, PagedFrame out);

  /**
   * Decodes a chunk. The frame is reused afterwards.
   *
   * @throws CorruptAddendException if the chunk is corrupt
   */
  public abstract void decode(long chunk, Frame frame);

  /** Ends the transfer with an error, which it names. */
  public final void fail(Function<String, RuntimeException> errorType, String cause) {
    completion.completeExceptionally(errorType.apply(errorPrefix() + cause));
  }

  /** Returns the transfer's statistics, once it has ended. */
  public CallStats stats() {
    return CallStats.NONE;
  }

  /** Returns the start of an error message about this transfer. */
  public final String errorPrefix() {
    return (isSend ? "send to rank " : "receive from rank ") + rank + ": ";
  }
}
