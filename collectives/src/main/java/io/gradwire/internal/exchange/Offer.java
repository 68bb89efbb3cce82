package io.gradwire.internal.exchange;

import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.netty.buffer.ByteBuf;

/**
 * What a member brings to a round. It travels in the round's first message.
 *
 * @param weight how many examples are behind its tensor
 * @param share what its term is multiplied by, and adds to the divisor
 * @param frameBytes the size of its frame, in an exchange of frames
 */
public record Offer(Status status, double weight, double share, long frameBytes) {
  /** The largest weight, which keeps every sum of weights finite. */
  public static final double MAX_WEIGHT = 1e30;

  /** Brings nothing. */
  public static final Offer NOTHING = new Offer(Status.NO_WEIGHT, 0, 0, 0);

  /** Whether the member contributes. Its place in this list is its code on the wire. */
  public enum Status {
    CONTRIBUTES,
    NO_WEIGHT,
    NOT_FINITE
  }

  /** Contributes with a weight of 1. */
  public static Offer plain(long frameBytes) {
    return new Offer(Status.CONTRIBUTES, 1, 1, frameBytes);
  }

  public boolean contributes() {
    return status == Status.CONTRIBUTES;
  }

  @SuppressWarnings("EnumOrdinal")
  void write(ByteBuf out) {
    out.writeByte(status.ordinal())
        .writeDoubleLE(weight)
        .writeDoubleLE(share)
        .writeLongLE(frameBytes);
  }

  @SuppressWarnings("EnumOrdinal")
  static Offer read(Fields in) {
    int code = in.u8();
    double weight = Double.longBitsToDouble(in.i64());
    double share = Double.longBitsToDouble(in.i64());
    long frameBytes = in.i64();
    boolean weightFits = code == 0 ? weight > 0 : weight == 0 && frameBytes == 0;
    if (code >= Status.values().length
        || !weightFits
        || !(share >= weight && share <= MAX_WEIGHT)
        || frameBytes < 0) {
      throw new MalformedException("opened a round with impossible numbers");
    }
    return new Offer(Status.values()[code], weight, share, frameBytes);
  }
}
