package io.gradwire.server.internal.state;

import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.internal.settings.ServerTrainingSettings;
import io.gradwire.server.internal.config.ServerShardRange;
import io.gradwire.server.internal.config.ServerTensorDescriptor;

/**
 * Identifies one server's range of one tensor.
 *
 * @param index the server's position among the tensor's {@code count} servers
 * @param tensorId distinguishes the tensor from an earlier one with the same name, and is the same
 *     on all its servers
 */
public record ServerShardIdentity(
    String name,
    int index,
    int count,
    long tensorId,
    ServerTensorDescriptor descriptor,
    ServerShardRange range) {
  /** The format version of snapshots and records. */
  private static final int FORMAT = 1;

  public ServerShardIdentity(
      String name, int index, int count, long id, ServerTensorDescriptor descriptor) {
    this(
        name, index, count, id, descriptor, ServerShardRange.of(descriptor.layout(), index, count));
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

  static ServerShardIdentity read(CheckpointEntryReader in) {
    if (in.number("title/format") != FORMAT) {
      throw in.error(
          "it has the server's format %d, and this gradwire reads format %d; upgrade gradwire",
          in.number("title/format"), FORMAT);
    }
    long index = in.number("title/index");
    long count = in.number("title/count");
    if (index < 0 || index >= count || count > ServerTrainingSettings.MAX_COUNT) {
      throw new IllegalArgumentException("it is for server " + index + " of " + count);
    }
    ServerTensorDescriptor descriptor =
        ServerTensorDescriptor.decode(in.bytes("title/declaration"));
    return new ServerShardIdentity(
        in.text("title/name"), (int) index, (int) count, in.number("title/life"), descriptor);
  }
}
