package io.gradwire.internal.mesh;

import io.gradwire.internal.wire.WireReader;
import java.util.Optional;

/**
 * The first message on a connection between two workers. It names both incarnations, which only a
 * worker that has received a view or a waiting list can know.
 *
 * <pre>
 * | 48 from the higher rank, 49 from the lower | own incarnation u64 | the peer's incarnation u64 |
 * </pre>
 */
public record PeerHello(boolean reverseDial, long from, long to) {
  private static final int CONNECT = 48;
  private static final int REVERSE_DIAL = 49;

  byte[] encode() {
    return WireReader.encode(
        out ->
            out.writeByte(reverseDial ? REVERSE_DIAL : CONNECT).writeLongLE(from).writeLongLE(to));
  }

  public static Optional<PeerHello> decode(byte[] bytes) {
    if (bytes.length != 1 + 2 * Long.BYTES || (bytes[0] != CONNECT && bytes[0] != REVERSE_DIAL)) {
      return Optional.empty();
    }
    WireReader in = WireReader.of(bytes);
    return Optional.of(new PeerHello(in.readU8() == REVERSE_DIAL, in.readLong(), in.readLong()));
  }
}
