package io.gradwire.server.internal.wire;

import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;

/**
 * What rides on a push.
 *
 * @param isBarrier whether the push waits for one of every member, as each does under sync
 * @param initialMembersOnly under ssp and async, whether it does not wait for members that have
 *     joined the first ones
 * @param signature must be the same in pushes that meet; worded to follow "rank 2 has"
 * @param note is passed on in the {@link RoundSummary}, or to joiners if the push meets no others
 */
@SuppressWarnings("ArrayRecordComponent") // Never compared or changed.
public record PushMetadata(
    boolean isBarrier, boolean initialMembersOnly, String signature, byte[] note) {
  public static final PushMetadata NONE = new PushMetadata(false, "", new byte[0]);
  public static final int MAX_SIGNATURE_CHARS = 1000;
  public static final int MAX_NOTE_BYTES = 48 << 10;

  public PushMetadata(boolean isBarrier, String signature, byte[] note) {
    this(isBarrier, false, signature, note);
  }

  void write(ByteBuf out) {
    WireReader.writeText(out.writeBoolean(isBarrier).writeBoolean(initialMembersOnly), signature);
    WireReader.writeBytes(out, note);
  }

  static PushMetadata read(WireReader in) {
    PushMetadata metadata =
        new PushMetadata(in.readBoolean(), in.readBoolean(), in.readText(), in.readBytes());
    WireFields.require(
        metadata.signature.length() <= MAX_SIGNATURE_CHARS
            && metadata.note.length <= MAX_NOTE_BYTES);
    return metadata;
  }
}
