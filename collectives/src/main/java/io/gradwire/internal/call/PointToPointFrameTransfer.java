package io.gradwire.internal.call;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.protocol.PeerTransfer;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Queue;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * One end of a point-to-point transfer of a frame. The receiver learns the size from the sender's
 * announcement.
 */
public final class PointToPointFrameTransfer extends PeerTransfer {
  private static final String MESSAGE = "a message";

  /** Group 1 is the kind and group 2 the size. */
  private static final Pattern ANNOUNCEMENT =
      Pattern.compile("(" + MESSAGE + "|" + NOTICE + ") of ([1-9]\\d{0,17}) bytes");

  /**
   * What a receive accepts.
   *
   * @param eagerBytes a larger frame is allocated only once all its chunks have arrived, so that a
   *     peer cannot exhaust the heap merely by announcing a size
   */
  public record Limits(boolean acceptsNotices, long maxBytes, long eagerBytes) {}

  private final PagedFrame frame;
  private final Limits limits;
  private final Queue<PagedFrame> bufferedChunks = new ArrayDeque<>();
  private long frameBytes;

  private PointToPointFrameTransfer(
      int rank,
      boolean isSend,
      String description,
      PagedFrame frame,
      Limits limits,
      Duration timeout) {
    super(rank, isSend, description, timeout);
    this.frame = frame;
    this.limits = limits;
    frameBytes = frame.size();
  }

  /**
   * Returns the sending end for a frame, which must not be empty. One of at most {@link
   * #CHUNK_BYTES} may be sent as a {@link #NOTICE}.
   */
  public static PointToPointFrameTransfer sendTo(
      int rank, PagedFrame frame, boolean isNotice, Duration timeout) {
    String description = (isNotice ? NOTICE : MESSAGE) + " of " + frame.size() + " bytes";
    return new PointToPointFrameTransfer(
        rank, true, description, frame, new Limits(false, 0, 0), timeout);
  }

  /** Returns the receiving end, which overwrites the frame with the next one that it accepts. */
  public static PointToPointFrameTransfer receiveFrom(
      int rank, PagedFrame frame, Limits limits, Duration timeout) {
    String description = MESSAGE + " of up to " + limits.maxBytes + " bytes";
    return new PointToPointFrameTransfer(rank, false, description, frame, limits, timeout);
  }

  @Override
  public boolean accepts(String announced) {
    Matcher match = ANNOUNCEMENT.matcher(announced);
    if (!match.matches() || (!limits.acceptsNotices && match.group(1).equals(NOTICE))) {
      return false;
    }
    frameBytes = Long.parseLong(match.group(2));
    return frameBytes <= limits.maxBytes;
  }

  @Override
  public long chunks() {
    return (frameBytes + CHUNK_BYTES - 1) / CHUNK_BYTES;
  }

  private long bytesOf(long chunk) {
    return Math.min(CHUNK_BYTES, frameBytes - chunk * CHUNK_BYTES);
  }

  @Override
  public void encode(long chunk, long serial, PagedFrame out) {
    out.resizeKeepingCapacity(bytesOf(chunk));
    out.write(0, frame, chunk * CHUNK_BYTES, out.size());
  }

  @Override
  public void decode(long chunk, Frame bytes) {
    if (bytes.size() != bytesOf(chunk)) {
      throw new CorruptAddendException(
          0,
          new CorruptFrameException(
              "a chunk has " + bytes.size() + " bytes, but " + bytesOf(chunk) + " were announced"));
    }
    if (frameBytes > limits.eagerBytes && chunk < chunks() - 1) {
      PagedFrame copy = new PagedFrame();
      copy.copyFrom(bytes);
      bufferedChunks.add(copy);
      return;
    }
    frame.resizeKeepingCapacity(frameBytes);
    for (long earlier = 0; !bufferedChunks.isEmpty(); earlier++) {
      frame.write(earlier * CHUNK_BYTES, bufferedChunks.remove(), 0, CHUNK_BYTES);
    }
    frame.write(chunk * CHUNK_BYTES, bytes, 0, bytes.size());
  }
}
