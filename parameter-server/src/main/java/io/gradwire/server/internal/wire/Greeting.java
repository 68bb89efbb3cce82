package io.gradwire.server.internal.wire;

import io.gradwire.internal.wire.Fields;
import java.util.Arrays;
import java.util.Optional;

/** The hello that a client sends in the transport's handshake: {@code | "PS" | version u8 | id u64 |}. */
public final class Greeting {
  private static final byte[] START = {'P', 'S', 1};

  private Greeting() {}

  /** Encodes a hello. The ID identifies one session, and stays the same across its reconnections. */
  public static byte[] of(long id) {
    return Fields.encode(out -> out.writeBytes(START).writeLongLE(id));
  }

  /** Returns the session's ID, or empty if the peer is not a parameter server client. */
  public static Optional<Long> idIn(byte[] greeting) {
    if (greeting.length != START.length + Long.BYTES
        || Arrays.mismatch(greeting, START) != START.length) {
      return Optional.empty();
    }
    Fields in = Fields.of(greeting);
    in.skip(START.length);
    return Optional.of(in.i64());
  }
}
