package io.gradwire.server.internal.wire;

import io.gradwire.internal.wire.WireReader;
import java.util.Arrays;
import java.util.Optional;

/**
 * The hello that a client sends in the transport's handshake: {@code | "PS" | version u8 | id u64
 * |}.
 */
public final class ClientHello {
  private static final byte[] PREFIX = {'P', 'S', 1};

  private ClientHello() {}

  /**
   * Encodes a hello. The ID identifies one session, and stays the same across its reconnections.
   */
  public static byte[] encode(long id) {
    return WireReader.encode(out -> out.writeBytes(PREFIX).writeLongLE(id));
  }

  /** Returns the session's ID, or empty if the peer is not a parameter server client. */
  public static Optional<Long> parseId(byte[] hello) {
    if (hello.length != PREFIX.length + Long.BYTES
        || Arrays.mismatch(hello, PREFIX) != PREFIX.length) {
      return Optional.empty();
    }
    WireReader in = WireReader.of(hello);
    in.skip(PREFIX.length);
    return Optional.of(in.readLong());
  }
}
