package io.gradwire.internal.call;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.ChunkLayout;
import io.gradwire.internal.exchange.ChunkRoute;
import io.gradwire.internal.exchange.GroupTopology;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.LongStream;

/**
 * A list with one tensor for each rank, each split into chunks, for all-gather, reduce-scatter and
 * all-to-all. With W ranks, chunk i of rank r has the number iW + r.
 */
final class PerRankChunks {
  interface RouteFactory {
    ChunkRoute route(long chunk, int member, int rotation);
  }

  final List<Tensor> tensors;

  /** For each rank, the start of each chunk, followed by the tensor's length. */
  private final List<long[]> bounds;

  PerRankChunks(List<Tensor> tensors, CollectiveChunkCodec chunkReducer) {
    this(tensors, tensors.stream().map(List::of).toList(), chunkReducer);
  }

  /**
   * Splits so that no codec block spans two parts, whose magnitudes may differ widely.
   *
   * @param parts for each rank, the parts that its tensor consists of
   */
  PerRankChunks(List<Tensor> tensors, List<List<Tensor>> parts, CollectiveChunkCodec chunkReducer) {
    this.tensors = tensors;
    boolean alignToParts = !chunkReducer.codec.isLossless() && chunkReducer.codec.blockLength() > 1;
    bounds =
        IntStream.range(0, tensors.size())
            .mapToObj(
                rank ->
                    chunkBounds(
                        alignToParts ? parts.get(rank) : List.of(tensors.get(rank)), chunkReducer))
            .toList();
  }

  private static long[] chunkBounds(List<Tensor> parts, CollectiveChunkCodec chunkReducer) {
    LongStream.Builder bounds = LongStream.builder().add(0);
    long end = 0;
    for (Tensor part : parts) {
      ChunkLayout chunkLayout = chunkReducer.split(part, 1);
      for (int index = 0; index < chunkLayout.count(); index++) {
        end += chunkLayout.length(index);
        bounds.add(end);
      }
    }
    return bounds.build().toArray();
  }

  /** Concatenates each rank's parts. */
  static List<Tensor> concatParts(List<List<Tensor>> parts) {
    return parts.stream().map(Tensor::concat).toList();
  }

  /** Returns the routes with the members' chunks interleaved, which keeps every link busy. */
  List<ChunkRoute> routes(GroupTopology topology, RouteFactory routeFactory) {
    List<ChunkRoute> routes = new ArrayList<>();
    int maxChunks = bounds.stream().mapToInt(each -> each.length - 1).max().orElse(0);
    for (int index = 0; index < maxChunks; index++) {
      for (int member = 0; member < topology.memberCount(); member++) {
        int rank = topology.rank(member);
        if (index < bounds.get(rank).length - 1) {
          routes.add(
              routeFactory.route((long) index * tensors.size() + rank, member, index + member));
        }
      }
    }
    return routes;
  }

  long count() {
    return bounds.stream().mapToLong(each -> each.length - 1).sum();
  }

  int rankOf(long chunk) {
    return (int) (chunk % tensors.size());
  }

  private long start(long chunk) {
    return bounds.get(rankOf(chunk))[(int) (chunk / tensors.size())];
  }

  long length(long chunk) {
    return start(chunk + tensors.size()) - start(chunk);
  }

  Tensor view(long chunk) {
    return view(tensors.get(rankOf(chunk)), chunk);
  }

  /** Returns the same range as a chunk, in another tensor of the same length as the chunk's. */
  Tensor view(Tensor other, long chunk) {
    return other.slice(start(chunk), length(chunk));
  }
}
