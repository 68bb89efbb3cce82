package io.gradwire.internal.mesh;

import io.gradwire.internal.wire.Fields;
import java.util.Optional;

/**
 * What a worker dials a peer with. Only one that has seen a view or a lobby knows an incarnation.
 *
 * <pre>
 * | 48 from the higher rank, 49 to offer | own incarnation u64 | the other's incarnation u64 |
 * </pre>
 */
public record Greeting(boolean offer, long from, long to) {
  private static final int CONNECT = 48;
  private static final int OFFER = 49;

  byte[] encode() {
    return Fields.encode(
        out -> out.writeByte(offer ? OFFER : CONNECT).writeLongLE(from).writeLongLE(to));
  }

  public static Optional<Greeting> decode(byte[] bytes) {
    if (bytes.length != 1 + 2 * Long.BYTES || (bytes[0] != CONNECT && bytes[0] != OFFER)) {
      return Optional.empty();
    }
    Fields in = Fields.of(bytes);
    return Optional.of(new Greeting(in.u8() == OFFER, in.i64(), in.i64()));
  }
}
