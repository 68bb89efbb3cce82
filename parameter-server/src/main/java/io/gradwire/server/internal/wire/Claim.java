package io.gradwire.server.internal.wire;

import io.gradwire.internal.wire.Fields;
import io.netty.buffer.ByteBuf;

/**
 * What rides on a push.
 *
 * @param meets whether the push waits for one of every member, as each does under sync
 * @param amongFounders under ssp and async, whether it does not wait for members that have joined
 *     the first ones
 * @param text must be the same in pushes that meet; worded to follow "rank 2 has"
 * @param note is passed on in the {@link Verdict}, or to joiners if the push meets no others
 */
@SuppressWarnings("ArrayRecordComponent") // Never compared or changed.
public record Claim(boolean meets, boolean amongFounders, String text, byte[] note) {
  public static final Claim NONE = new Claim(false, "", new byte[0]);
  public static final int MAX_TEXT_CHARS = 1000;
  public static final int MAX_NOTE_BYTES = 48 << 10;

  public Claim(boolean meets, String text, byte[] note) {
    this(meets, false, text, note);
  }

  void write(ByteBuf out) {
    Fields.writeText(out.writeBoolean(meets).writeBoolean(amongFounders), text);
    Fields.writeBytes(out, note);
  }

  static Claim read(Fields in) {
    Claim claim = new Claim(in.flag(), in.flag(), in.text(), in.bytes());
    Codes.require(claim.text.length() <= MAX_TEXT_CHARS && claim.note.length <= MAX_NOTE_BYTES);
    return claim;
  }
}
