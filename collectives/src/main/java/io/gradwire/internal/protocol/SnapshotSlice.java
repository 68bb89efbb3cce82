package io.gradwire.internal.protocol;

import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;

/**
 * The pieces of a snapshot that one donor sends, from {@code start} up to {@code end}.
 *
 * @param donor that member's incarnation
 */
record SnapshotSlice(long donor, int start, int end) {
  void write(ByteBuf out) {
    out.writeLongLE(donor).writeIntLE(start).writeIntLE(end);
  }

  static SnapshotSlice read(WireReader in) {
    SnapshotSlice slice = new SnapshotSlice(in.readLong(), in.readInt(), in.readInt());
    if (slice.start < 0 || slice.end < slice.start) {
      throw new MalformedMessageException("sent an impossible slice of a snapshot");
    }
    return slice;
  }
}
