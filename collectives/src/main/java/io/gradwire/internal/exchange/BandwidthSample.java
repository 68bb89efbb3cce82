package io.gradwire.internal.exchange;

import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;
import java.util.List;

/**
 * What a member measured in one large dense round. It is appended to the member's OPEN message of
 * the next such round.
 *
 * <pre>
 * | micros u32 | count u32 | rates, each u32 |
 * </pre>
 *
 * @param micros the time from the last OPEN message to the end of the round, or 0 if that time says
 *     nothing about the links
 * @param rates for each probe turn, its owner's throughput in bytes per millisecond, or 0 if this
 *     member could not measure it
 */
record BandwidthSample(int micros, List<Integer> rates) {
  static final BandwidthSample NOTHING = new BandwidthSample(0, List.of());

  int rate(int turn) {
    return turn < rates.size() ? rates.get(turn) : 0;
  }

  void write(ByteBuf out) {
    WireReader.writeList(out.writeIntLE(micros), rates, out::writeIntLE);
  }

  static BandwidthSample read(WireReader in) {
    int micros = in.readInt();
    List<Integer> rates = in.readList(in::readInt);
    if (micros < 0
        || rates.size() > OwnerShareBalancer.MAX_TURNS
        || rates.stream().anyMatch(rate -> rate < 0)) {
      throw new MalformedMessageException("opened a round with an invalid bandwidth sample");
    }
    return new BandwidthSample(micros, rates);
  }
}
