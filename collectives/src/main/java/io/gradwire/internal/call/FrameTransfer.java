package io.gradwire.internal.call;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.protocol.PeerTransfer;
import java.time.Duration;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * One end of a point-to-point transfer of a frame. The receiver learns the size from the sender's
 * announcement.
 */
public final class FrameTransfer implements PeerTransfer {
  /** The largest size of a chunk, and so of a notice. */
  public static final int CHUNK_BYTES = 64 * 1024;

  private static final String MESSAGE = "a message";

  /** Group 1 is the kind and group 2 the size. */
  private static final Pattern ANNOUNCEMENT =
      Pattern.compile("(" + MESSAGE + "|" + NOTICE + ") of ([1-9]\\d{0,17}) bytes");

  private final PagedFrame frame;
  private final int rank;
  private final boolean sends;
  private final boolean isNotice;
  private final long limitBytes;
  private final Duration timeout;
  private final String what;
  private final CompletableFuture<Void> completion = new CompletableFuture<>();

  private FrameTransfer(
      PagedFrame frame,
      int rank,
      boolean sends,
      boolean isNotice,
      long limitBytes,
      Duration timeout) {
    this.frame = frame;
    this.rank = rank;
    this.sends = sends;
    this.isNotice = isNotice;
    this.limitBytes = limitBytes;
    this.timeout = timeout;
    what =
        (sends && isNotice ? NOTICE : MESSAGE)
            + (sends ? " of " : " of up to ")
            + limitBytes
            + " bytes";
  }

  /**
   * Returns the sending end for a frame, which must not be empty. It may be sent as a {@link
   * PeerTransfer#NOTICE}.
   */
  public static FrameTransfer sendTo(
      int rank, PagedFrame frame, boolean isNotice, Duration timeout) {
    return new FrameTransfer(frame, rank, true, isNotice, frame.size(), timeout);
  }

  /**
   * Returns the receiving end, which overwrites the frame with the next message, or the next notice
   * if it accepts those.
   */
  public static FrameTransfer receiveFrom(
      int rank, PagedFrame frame, boolean acceptsNotices, long limitBytes, Duration timeout) {
    return new FrameTransfer(frame, rank, false, acceptsNotices, limitBytes, timeout);
  }

  @Override
  public CompletableFuture<Void> completion() {
    return completion;
  }

  @Override
  public int rank() {
    return rank;
  }

  @Override
  public boolean isSend() {
    return sends;
  }

  @Override
  public String description() {
    return what;
  }

  @Override
  public boolean accepts(String announced) {
    long size = acceptedSize(announced);
    if (size > 0) {
      frame.resizeKeepingCapacity(size);
    }
    return size > 0;
  }

  /** Returns the size of an announced frame if this receive would accept it, and otherwise 0. */
  public long acceptedSize(String announced) {
    Matcher match = ANNOUNCEMENT.matcher(announced);
    if (!match.matches() || (!isNotice && match.group(1).equals(NOTICE))) {
      return 0;
    }
    long size = Long.parseLong(match.group(2));
    return size <= limitBytes ? size : 0;
  }

  @Override
  public long timeoutNs() {
    return timeout.toNanos();
  }

  @Override
  public long chunks() {
    return (frame.size() + CHUNK_BYTES - 1) / CHUNK_BYTES;
  }

  private static long bytesOf(long chunk, long frameBytes) {
    return Math.min(CHUNK_BYTES, frameBytes - chunk * CHUNK_BYTES);
  }

  @Override
  public void encode(long chunk, long serial, PagedFrame out) {
    out.resizeKeepingCapacity(bytesOf(chunk, frame.size()));
    out.write(0, frame, chunk * CHUNK_BYTES, out.size());
  }

  @Override
  public void decode(long chunk, Frame bytes) {
    requireSize(bytes, chunk, frame.size());
    frame.write(chunk * CHUNK_BYTES, bytes, 0, bytes.size());
  }

  /** Throws unless a chunk has the right size for its position in a frame of {@code frameBytes}. */
  public static void requireSize(Frame bytes, long chunk, long frameBytes) {
    long expected = bytesOf(chunk, frameBytes);
    if (bytes.size() != expected) {
      throw new CorruptAddendException(
          0,
          new CorruptFrameException(
              String.format(
                  Locale.ROOT,
                  "a chunk has %d bytes, but %d were announced",
                  bytes.size(),
                  expected)));
    }
  }
}
