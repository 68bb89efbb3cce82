package io.gradwire.server.internal.wire;

import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.wire.Fields;
import java.util.List;

/** Who took part in a round or a meeting, by rank. */
public record Verdict(List<Seat> seats, double totalWeight) {
  /** Notes that would take a verdict past this are refused. */
  public static final int MAX_BYTES = 64 << 20;

  /** What a seat takes besides its note. */
  public static final int SEAT_BYTES = 10;

  /**
   * One member's push.
   *
   * @param joined whether it was its first in a group that was running
   * @param note where some contributed, empty if it repeats the first seat's
   */
  @SuppressWarnings("ArrayRecordComponent") // Never compared or changed.
  public record Seat(int rank, Offer.Status status, boolean joined, byte[] note) {}

  public byte[] encode() {
    return Fields.encode(
        out -> {
          Fields.writeList(
              out,
              seats,
              seat ->
                  Fields.writeBytes(
                      Codes.write(out.writeIntLE(seat.rank), seat.status).writeBoolean(seat.joined),
                      seat.note));
          out.writeDoubleLE(totalWeight);
        });
  }

  public static Verdict decode(byte[] bytes) {
    Fields in = Fields.of(bytes);
    Verdict verdict =
        new Verdict(
            in.list(
                () -> new Seat(in.i32(), in.oneOf(Offer.Status.values()), in.flag(), in.bytes())),
            Double.longBitsToDouble(in.i64()));
    Codes.require(verdict.totalWeight >= 0 && Double.isFinite(verdict.totalWeight));
    return verdict;
  }
}
