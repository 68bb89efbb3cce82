package io.gradwire.server.internal.wire;

import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;

/**
 * What rides on a push.
 *
 * <pre>
 * | isBarrier bool | initialMembersOnly bool | signature bytes | note bytes |
 * </pre>
 *
 * @param isBarrier whether the push waits for one of every member, as each does under sync
 * @param initialMembersOnly under ssp and async, whether it does not wait for members that have
 *     joined the first ones
 * @param signature must have the same hash in pushes that meet
 * @param note is passed on in the {@link ServerRoundParticipants}, or to joiners if the push meets
 *     no others
 */
@SuppressWarnings("ArrayRecordComponent") // Never compared or changed.
public record PushMetadata(
    boolean isBarrier, boolean initialMembersOnly, CallSignature signature, byte[] note) {
  public static final PushMetadata NONE =
      new PushMetadata(false, CallSignature.of("push"), new byte[0]);

  public static final int MAX_NOTE_BYTES = 48 << 10;
  private static final int MAX_SIGNATURE_BYTES = 2048;

  public PushMetadata(boolean isBarrier, CallSignature signature, byte[] note) {
    this(isBarrier, false, signature, note);
  }

  /** Only the first server needs the note, and tells the initial members from others. */
  public PushMetadata withoutNote() {
    return new PushMetadata(isBarrier, signature, NONE.note);
  }

  void write(ByteBuf out) {
    out.writeBoolean(isBarrier).writeBoolean(initialMembersOnly);
    WireReader.writeBytes(out, signature.encode(MAX_SIGNATURE_BYTES));
    WireReader.writeBytes(out, note);
  }

  static PushMetadata read(WireReader in) {
    boolean isBarrier = in.readBoolean();
    boolean initialMembersOnly = in.readBoolean();
    byte[] signature = in.readBytes();
    byte[] note = in.readBytes();
    ServerWireFields.require(
        signature.length <= MAX_SIGNATURE_BYTES && note.length <= MAX_NOTE_BYTES);
    return new PushMetadata(isBarrier, initialMembersOnly, CallSignature.decode(signature), note);
  }
}
