package io.gradwire.internal.call;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.codec.CorruptTermException;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.protocol.Transfer;
import java.time.Duration;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** One end of a point-to-point transfer of a frame. The receiver learns the size from the sender's announcement. */
public final class FrameShipment implements Transfer {
  /** The largest size of a chunk, and so of a notice. */
  public static final int PIECE_BYTES = 64 * 1024;

  private static final String MESSAGE = "a message";

  /** Group 1 is the kind and group 2 the size. */
  private static final Pattern ANNOUNCEMENT =
      Pattern.compile("(" + MESSAGE + "|" + NOTICE + ") of ([1-9]\\d{0,17}) bytes");

  private final PagedFrame frame;
  private final int rank;
  private final boolean sends;
  private final boolean notice;
  private final long limitBytes;
  private final Duration timeout;
  private final String what;
  private final CompletableFuture<Void> outcome = new CompletableFuture<>();

  private FrameShipment(
      PagedFrame frame,
      int rank,
      boolean sends,
      boolean notice,
      long limitBytes,
      Duration timeout) {
    this.frame = frame;
    this.rank = rank;
    this.sends = sends;
    this.notice = notice;
    this.limitBytes = limitBytes;
    this.timeout = timeout;
    what =
        (sends && notice ? NOTICE : MESSAGE)
            + (sends ? " of " : " of up to ")
            + limitBytes
            + " bytes";
  }

  /** Returns the sending end for a frame, which must not be empty. It may be sent as a {@link Transfer#NOTICE}. */
  public static FrameShipment to(int rank, PagedFrame frame, boolean notice, Duration timeout) {
    return new FrameShipment(frame, rank, true, notice, frame.size(), timeout);
  }

  /** Returns the receiving end, which overwrites the frame with the next message, or the next notice if it accepts those. */
  public static FrameShipment from(
      int rank, PagedFrame frame, boolean notices, long limitBytes, Duration timeout) {
    return new FrameShipment(frame, rank, false, notices, limitBytes, timeout);
  }

  /** See {@link Shipment#outcome}. */
  public CompletableFuture<Void> outcome() {
    return outcome;
  }

  @Override
  public int rank() {
    return rank;
  }

  @Override
  public boolean sends() {
    return sends;
  }

  @Override
  public String what() {
    return what;
  }

  @Override
  public boolean accepts(String announced) {
    long size = sizeOf(announced);
    if (size > 0) {
      frame.resizeKeepingRoom(size);
    }
    return size > 0;
  }

  /** Returns the size of an announced frame if this receive would accept it, and otherwise 0. */
  public long sizeOf(String announced) {
    Matcher match = ANNOUNCEMENT.matcher(announced);
    if (!match.matches() || (!notice && match.group(1).equals(NOTICE))) {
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
  public long pieces() {
    return (frame.size() + PIECE_BYTES - 1) / PIECE_BYTES;
  }

  private static long bytesOf(long piece, long frameBytes) {
    return Math.min(PIECE_BYTES, frameBytes - piece * PIECE_BYTES);
  }

  @Override
  public void encode(long piece, long serial, PagedFrame out) {
    out.resizeKeepingRoom(bytesOf(piece, frame.size()));
    out.write(0, frame, piece * PIECE_BYTES, out.size());
  }

  @Override
  public void decode(long piece, Frame bytes) {
    requireSize(bytes, piece, frame.size());
    frame.write(piece * PIECE_BYTES, bytes, 0, bytes.size());
  }

  /** Throws unless a chunk has the right size for its position in a frame of {@code frameBytes}. */
  public static void requireSize(Frame bytes, long piece, long frameBytes) {
    long due = bytesOf(piece, frameBytes);
    if (bytes.size() != due) {
      throw new CorruptTermException(
          0,
          new CorruptFrameException(
              String.format(
                  Locale.ROOT, "a chunk has %d bytes, but %d were announced", bytes.size(), due)));
    }
  }

  @Override
  public void end(@Nullable RuntimeException failure) {
    if (failure == null) {
      outcome.complete(null);
    } else {
      outcome.completeExceptionally(failure);
    }
  }
}
