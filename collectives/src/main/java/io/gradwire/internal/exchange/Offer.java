package io.gradwire.internal.exchange;

import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.netty.buffer.ByteBuf;
import java.util.List;

/**
 * Describes what a member contributes to a round, without the data. It is sent in the member's OPEN message.
 * @param weight the number of examples behind the member's tensor
 * @param share the factor of its addend in the weighted sum, which is also added to the divisor
 * @param frameBytes the size of its frame, in a {@link FrameExchange}
 * @param joins whether this is the member's first round after joining a running group
 * @param saved whether the member has written a checkpoint since the last round of this reducer
 */
public record Offer(
    Status status, double weight, double share, long frameBytes, boolean joins, boolean saved) {
  /** The largest weight, which keeps every sum of weights finite. */
  public static final double MAX_WEIGHT = 1e30;

  /** The member takes part without contributing. */
  public static final Offer NOTHING = new Offer(Status.NO_WEIGHT, 0, 0, 0);

  /** The member withholds a tensor that it computed before it had caught up with the group. */
  public static final Offer STALE = new Offer(Status.STALE, 0, 0, 0);

  /** The member withholds a gradient that contains NaN or infinity. */
  public static final Offer NOT_FINITE = new Offer(Status.NOT_FINITE, 0, 0, 0);

  private static final int JOINS = 0x80;
  private static final int SAVED = 0x40;
  private static final List<Status> STATUSES = List.of(Status.values());

  /** Whether the member contributes, or why not. The ordinal is the code on the wire. */
  public enum Status {
    CONTRIBUTES,
    NO_WEIGHT,
    NOT_FINITE,
    STALE
  }

  public Offer(Status status, double weight, double share, long frameBytes) {
    this(status, weight, share, frameBytes, false, false);
  }

  /** Returns a contribution with a weight of 1. */
  public static Offer plain(long frameBytes) {
    return new Offer(Status.CONTRIBUTES, 1, 1, frameBytes);
  }

  public Offer joining() {
    return new Offer(status, weight, share, frameBytes, true, saved);
  }

  public Offer afterSave() {
    return new Offer(status, weight, share, frameBytes, joins, true);
  }

  public boolean contributes() {
    return status == Status.CONTRIBUTES;
  }

  public void write(ByteBuf out) {
    out.writeByte(STATUSES.indexOf(status) | (joins ? JOINS : 0) | (saved ? SAVED : 0))
        .writeDoubleLE(weight)
        .writeDoubleLE(share)
        .writeLongLE(frameBytes);
  }

  public static Offer read(Fields in) {
    int first = in.u8();
    int code = first & ~(JOINS | SAVED);
    double weight = Double.longBitsToDouble(in.i64());
    double share = Double.longBitsToDouble(in.i64());
    long frameBytes = in.i64();
    boolean weightFits =
        code == 0
            ? weight > 0 && weight <= MAX_WEIGHT && share > 0
            : weight == 0 && frameBytes == 0;
    if (code >= STATUSES.size()
        || !weightFits
        || !(share >= 0 && share <= MAX_WEIGHT)
        || frameBytes < 0) {
      throw new MalformedException("opened a round with an invalid status, weight or frame size");
    }
    return new Offer(
        STATUSES.get(code), weight, share, frameBytes, (first & JOINS) != 0, (first & SAVED) != 0);
  }
}
