package io.gradwire.server.internal.wire;

import io.gradwire.internal.exchange.RoundContributionMetadata;
import io.gradwire.internal.wire.WireReader;
import java.util.List;

/**
 * Lists, in order of rank, who took part in a round or barrier. The server sends it to each
 * participant, and to joiners that replay the round.
 *
 * <pre>
 * | list of: rank u32, status enum, joined bool, note bytes | totalWeight f64 |
 * </pre>
 *
 * <p>Servers store these bytes. In a round with a contributor, a note that repeats the first is
 * empty.
 */
public record ServerRoundParticipants(List<Participant> participants, double totalWeight) {
  /** The size limit. A round whose notes would exceed it is refused. */
  public static final int MAX_BYTES = 64 << 20;

  /** The encoded size of a participant, not counting its note. */
  private static final int PARTICIPANT_BYTES = 10;

  /**
   * One member's push.
   *
   * @param joined whether this was the member's first push in a group that was already running
   * @param note the push's note; in a round with contributors, empty if it equals the first
   *     participant's
   */
  @SuppressWarnings("ArrayRecordComponent") // Never compared or changed.
  public record Participant(
      int rank, RoundContributionMetadata.Status status, boolean joined, byte[] note) {}

  public static boolean fits(int participants, long noteBytes) {
    return (long) PARTICIPANT_BYTES * participants + noteBytes < MAX_BYTES - 2 * Long.BYTES;
  }

  public byte[] encode() {
    return WireReader.encode(
        out -> {
          WireReader.writeList(
              out,
              participants,
              participant ->
                  WireReader.writeBytes(
                      ServerWireFields.writeEnum(
                              out.writeIntLE(participant.rank), participant.status)
                          .writeBoolean(participant.joined),
                      participant.note));
          out.writeDoubleLE(totalWeight);
        });
  }

  public static ServerRoundParticipants decode(byte[] bytes) {
    WireReader in = WireReader.of(bytes);
    ServerRoundParticipants summary =
        new ServerRoundParticipants(
            in.readList(
                () ->
                    new Participant(
                        in.readInt(),
                        in.readOrdinal(RoundContributionMetadata.Status.values()),
                        in.readBoolean(),
                        in.readBytes())),
            Double.longBitsToDouble(in.readLong()));
    ServerWireFields.require(summary.totalWeight >= 0 && Double.isFinite(summary.totalWeight));
    return summary;
  }
}
