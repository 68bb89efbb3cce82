package io.gradwire.internal.group;

import static io.gradwire.internal.call.FrameShipment.PIECE_BYTES;

import io.gradwire.compress.Frame;
import io.gradwire.internal.call.FrameShipment;
import java.util.regex.Matcher;

/**
 * The receive of a frame. One that is announced as larger than the peer is trusted for gets its
 * room only when the last piece has come.
 */
final class FrameIntake extends Intake {
  private final long trustedBytes;
  private final long limitBytes;
  private String announcement = "";

  /** The size of a frame whose pieces are held, or else 0. */
  private long heldBytes;

  FrameIntake(FrameShipment receive, long trustedBytes, long limitBytes) {
    super(receive);
    this.trustedBytes = trustedBytes;
    this.limitBytes = limitBytes;
  }

  @Override
  public boolean accepts(String announced) {
    Matcher match = FrameShipment.ANNOUNCEMENT.matcher(announced);
    long size = match.matches() ? Long.parseLong(match.group(2)) : 0;
    announcement = announced;
    heldBytes = size > trustedBytes && size <= limitBytes ? size : 0;
    // Accepting allocates, so for now a large one is asked about only by its kind.
    return receive.accepts(heldBytes == 0 ? announced : match.group(1) + " of 1 bytes");
  }

  @Override
  public long pieces() {
    return heldBytes == 0 ? receive.pieces() : (heldBytes + PIECE_BYTES - 1) / PIECE_BYTES;
  }

  @Override
  public void decode(long piece, Frame frame) {
    if (heldBytes == 0) {
      receive.decode(piece, frame);
      return;
    }
    FrameShipment.requireSize(frame, piece, heldBytes);
    hold(frame);
    if (piece == pieces() - 1 && receive.accepts(announcement)) {
      replay(receive);
    }
  }
}
