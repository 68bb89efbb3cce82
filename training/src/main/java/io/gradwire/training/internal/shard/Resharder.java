package io.gradwire.training.internal.shard;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.tensor.ElementRange;
import io.gradwire.internal.call.AllToAll;
import io.gradwire.training.ShardedParameters.Shard;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.function.LongFunction;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;

/**
 * Sends ranges that one member can read to the members that own them, uncompressed, through a
 * buffer of fixed size. It fills shards at the start and on a resume. Every member must add the
 * same ranges.
 */
final class Resharder {
  private static final int MAX_ELEMENTS = 1 << 22;

  /** Reads the range's elements, starting at an index, into a tensor. */
  interface RangeReader {
    void read(long index, Tensor to);
  }

  private final ShardGroup shardGroup;
  private final int sourceRank;
  private final int rank;
  private final LongFunction<Tensor> allocator;
  private final List<List<Tensor>> outgoing = new ArrayList<>();
  private final List<Tensor> incoming = new ArrayList<>();
  private @Nullable Tensor buffer;
  private long used;

  Resharder(ShardGroup shardGroup, int sourceRank, LongFunction<Tensor> allocator) {
    this.shardGroup = shardGroup;
    this.sourceRank = sourceRank;
    this.allocator = allocator;
    rank = shardGroup.rank();
    for (int each = 0; each < shardGroup.communicator().size(); each++) {
      outgoing.add(new ArrayList<>());
    }
  }

  /**
   * Queues a range of a part for the members that own some of it. Only the source rank calls {@code
   * reader}. {@code target} is one of the tensors of this worker's shard.
   */
  void add(ElementRange range, RangeReader reader, Shard shard, Tensor target) {
    List<Integer> owners = shardGroup.ranks();
    for (int index = 0; index < owners.size(); index++) {
      ElementRange owned = ElementRange.evenShare(shard.part().length(), owners.size(), index);
      long start = Math.max(range.offset(), owned.offset());
      long length = Math.min(range.end(), owned.end()) - start;
      if (length > 0) {
        addForOwner(
            owners.get(index),
            length,
            (at, chunk) -> reader.read(start - range.offset() + at, chunk),
            () -> target.slice(start - shard.offset(), length));
      }
    }
  }

  private void addForOwner(
      int owner, long length, RangeReader rangeReader, Supplier<Tensor> target) {
    if (owner == sourceRank) {
      if (rank == sourceRank) {
        rangeReader.read(0, target.get());
      }
      return;
    }
    for (long at = 0; at < length; ) {
      long count = Math.min(length - at, MAX_ELEMENTS - used);
      if (rank == sourceRank) {
        buffer = buffer == null ? allocator.apply(MAX_ELEMENTS) : buffer;
        Tensor chunk = buffer.slice(used, count);
        rangeReader.read(at, chunk);
        outgoing.get(owner).add(chunk);
      } else if (rank == owner) {
        incoming.add(target.get().slice(at, count));
      }
      at += count;
      used += count;
      if (used == MAX_ELEMENTS) {
        flush();
      }
    }
  }

  /** Sends the queued ranges. */
  void flush() {
    if (used == 0) {
      return;
    }
    List<Tensor> outputs =
        new ArrayList<>(Collections.nCopies(outgoing.size(), Tensor.concat(List.of())));
    outputs.set(sourceRank, Tensor.concat(incoming));
    shardGroup.run(
        new AllToAll(
            shardGroup.communicator().context(),
            outgoing.stream().map(Tensor::concat).toList(),
            outputs),
        UnaryOperator.identity());
    outgoing.forEach(List::clear);
    incoming.clear();
    used = 0;
  }
}
