package io.gradwire.server.internal.state;

import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.internal.settings.ServerSettings;
import io.gradwire.server.internal.config.ShardRange;
import io.gradwire.server.internal.config.TensorDescriptor;

/**
 * Identifies one server's range of one tensor.
 *
 * @param index the server's position among the tensor's {@code count} servers
 * @param tensorId distinguishes the tensor from an earlier one with the same name, and is the same
 *     on all its servers
 */
public record ShardIdentity(
    String name,
    int index,
    int count,
    long tensorId,
    TensorDescriptor descriptor,
    ShardRange range) {
  /** The format version of snapshots and records. */
  private static final int FORMAT = 1;

  public ShardIdentity(String name, int index, int count, long id, TensorDescriptor descriptor) {
    this(name, index, count, id, descriptor, ShardRange.of(descriptor.layout(), index, count));
  }

  public boolean isFirstServer() {
    return index == 0;
  }

  /** The size of the values that a client may assign, unless it assigns zeros. */
  public long assignedBytes() {
    return descriptor.isAveragingOnly() ? 0 : range.bytes();
  }

  void save(CheckpointWriter out) {
    out.put("title/format", FORMAT)
        .put("title/name", name)
        .put("title/index", index)
        .put("title/count", count)
        .put("title/life", tensorId)
        .put("title/declaration", descriptor.encode());
  }

  static ShardIdentity read(CheckpointEntryReader in) {
    if (in.number("title/format") != FORMAT) {
      throw in.error(
          "it has the server's format %d, and this gradwire reads format %d; upgrade gradwire",
          in.number("title/format"), FORMAT);
    }
    long index = in.number("title/index");
    long count = in.number("title/count");
    if (index < 0 || index >= count || count > ServerSettings.MAX_COUNT) {
      throw new IllegalArgumentException("it is for server " + index + " of " + count);
    }
    TensorDescriptor descriptor = TensorDescriptor.decode(in.bytes("title/declaration"));
    return new ShardIdentity(
        in.text("title/name"), (int) index, (int) count, in.number("title/life"), descriptor);
  }
}
