package io.gradwire.internal.protocol;

import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.RecordCodec;

/**
 * The pieces of a snapshot that one donor sends, from {@code start} up to {@code end}.
 *
 * @param donor that member's incarnation
 */
public record SnapshotSlice(long donor, int start, int end) implements RecordCodec.Validated {
  @Override
  public void validate() {
    if (start < 0 || end < start) {
      throw new MalformedMessageException("sent an impossible slice of a snapshot");
    }
  }
}
