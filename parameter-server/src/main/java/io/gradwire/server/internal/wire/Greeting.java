package io.gradwire.server.internal.wire;

import io.gradwire.internal.wire.Fields;
import java.util.Arrays;
import java.util.Optional;

/** What a client says in the transport's handshake: {@code | "PS" | version u8 | id u64 |}. */
public final class Greeting {
  private static final byte[] START = {'P', 'S', 1};

  private Greeting() {}

  /** The id is that of one client's use of one tensor, and outlasts its connections. */
  public static byte[] of(long id) {
    return Fields.encode(out -> out.writeBytes(START).writeLongLE(id));
  }

  /** Empty if the dialler is no client of a server. */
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
