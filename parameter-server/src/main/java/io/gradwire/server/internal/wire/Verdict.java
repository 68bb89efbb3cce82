package io.gradwire.server.internal.wire;

import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.wire.Fields;
import java.util.List;

/** Lists, in order of rank, who took part in a round or barrier. The server sends it to each participant, and to joiners that replay the round. */
public record Verdict(List<Seat> seats, double totalWeight) {
  /** The size limit. A round whose notes would exceed it is refused. */
  public static final int MAX_BYTES = 64 << 20;

  /** The encoded size of a participant, not counting its note. */
  public static final int SEAT_BYTES = 10;

  /**
   * One member's push.
   * @param joined whether this was the member's first push in a group that was already running
   * @param note the push's note; in a round with contributors, empty if it equals the first participant's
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
