package io.gradwire.internal.group;

import static io.gradwire.internal.call.FrameShipment.PIECE_BYTES;

import io.gradwire.compress.Frame;
import io.gradwire.internal.call.FrameShipment;

/** Receives a frame for a {@link Hotline}. If the announced size is above the limit for eager allocation, the chunks are buffered and the frame is allocated only when the last one has arrived. */
final class FrameIntake extends Intake {
  private final FrameShipment shipment;
  private final long trustedBytes;
  private String announcement = "";

  /** The size of the frame whose chunks are being buffered, or 0 if none are. */
  private long heldBytes;

  FrameIntake(FrameShipment receive, long trustedBytes) {
    super(receive);
    this.trustedBytes = trustedBytes;
    shipment = receive;
  }

  @Override
  public boolean accepts(String announced) {
    long size = shipment.sizeOf(announced);
    announcement = announced;
    heldBytes = size > trustedBytes ? size : 0;
    // Accepting allocates, so a large frame is accepted only when all of it has arrived.
    return heldBytes > 0 || receive.accepts(announced);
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
