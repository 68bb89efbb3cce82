package io.gradwire.internal.mesh;

import io.gradwire.internal.wire.Fields;
import java.util.Optional;

/**
 * The first message on a connection between two workers. It names both incarnations, which only a
 * worker that has received a view or a waiting list can know.
 *
 * <pre>
 * | 48 from the higher rank, 49 from the lower | own incarnation u64 | the peer's incarnation u64 |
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
