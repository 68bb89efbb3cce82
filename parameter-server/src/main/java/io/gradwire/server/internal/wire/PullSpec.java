package io.gradwire.server.internal.wire;

import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;

/**
 * The tensor data that a client asks for in a pull or with a push.
 *
 * <pre>
 * | kind enum | version i64 |
 * </pre>
 *
 * @param version the version that the client holds, or {@link #NO_VERSION}
 */
public record PullSpec(Kind kind, long version) {
  public static final long NO_VERSION = -1;
  public static final PullSpec NOTHING = new PullSpec(Kind.NOTHING, NO_VERSION);

  /** The ordinals are the wire codes, so keep the order. */
  public enum Kind {
    NOTHING,
    /**
     * All values. The client's copy is a mixture of the given version and later ones, so deltas
     * cannot update it.
     */
    ALL_VALUES,
    /** The deltas since the version, or all values if that is smaller. */
    DELTAS,
    /** Every round since the version, for an averaging-only tensor. */
    ROUNDS
  }

  void write(ByteBuf out) {
    ServerWireFields.writeEnum(out, kind).writeLongLE(version);
  }

  static PullSpec read(WireReader in) {
    return new PullSpec(
        in.readOrdinal(Kind.values()), ServerWireFields.readAtLeast(NO_VERSION, in));
  }
}
