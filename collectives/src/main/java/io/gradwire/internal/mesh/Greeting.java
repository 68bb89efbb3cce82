package io.gradwire.internal.mesh;

import io.gradwire.internal.wire.Fields;
import java.util.Optional;

/**
 * What a worker dials a peer with. Only one that has seen a view or a lobby knows an incarnation.
 *
 * <pre>
 * | 48 to connect, 49 to probe | own incarnation u64 | the other's incarnation u64 |
 * </pre>
 */
public record Greeting(boolean probe, long from, long to) {
  private static final int CONNECT = 48;
  private static final int PROBE = 49;

  byte[] encode() {
    return Fields.encode(
        out -> out.writeByte(probe ? PROBE : CONNECT).writeLongLE(from).writeLongLE(to));
  }

  public static Optional<Greeting> decode(byte[] bytes) {
    if (bytes.length != 1 + 2 * Long.BYTES || (bytes[0] != CONNECT && bytes[0] != PROBE)) {
      return Optional.empty();
    }
    Fields in = Fields.of(bytes);
    return Optional.of(new Greeting(in.u8() == PROBE, in.i64(), in.i64()));
  }
}
