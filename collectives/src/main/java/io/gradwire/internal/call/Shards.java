package io.gradwire.internal.call;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.Grid;
import io.gradwire.internal.exchange.Route;
import io.gradwire.internal.exchange.Seating;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.LongStream;

/** A list with one tensor for each rank, each split into chunks, for all-gather, reduce-scatter and all-to-all. With W ranks, chunk i of rank r has the number iW + r. */
final class Shards {
  interface Router {
    Route route(long piece, int member, int turn);
  }

  final List<Tensor> tensors;

  /** For each rank, the start of each chunk, followed by the tensor's length. */
  private final List<long[]> bounds;

  Shards(List<Tensor> tensors, Coder coder) {
    this(tensors, tensors.stream().map(List::of).toList(), coder);
  }

  /**
   * Splits so that no codec block spans two parts, whose magnitudes may differ widely.
   * @param parts for each rank, the parts that its tensor consists of
   */
  Shards(List<Tensor> tensors, List<List<Tensor>> parts, Coder coder) {
    this.tensors = tensors;
    boolean blocks = !coder.codec.isLossless() && coder.codec.blockLength() > 1;
    bounds =
        IntStream.range(0, tensors.size())
            .mapToObj(rank -> cut(blocks ? parts.get(rank) : List.of(tensors.get(rank)), coder))
            .toList();
  }

  private static long[] cut(List<Tensor> parts, Coder coder) {
    LongStream.Builder bounds = LongStream.builder().add(0);
    long end = 0;
    for (Tensor part : parts) {
      Grid grid = coder.cut(part, 1);
      for (int index = 0; index < grid.count(); index++) {
        end += grid.length(index);
        bounds.add(end);
      }
    }
    return bounds.build().toArray();
  }

  /** Concatenates each rank's parts. */
  static List<Tensor> joined(List<List<Tensor>> parts) {
    return parts.stream().map(Tensor::concat).toList();
  }

  /** Returns the routes with the members' chunks interleaved, which keeps every link busy. */
  List<Route> routes(Seating seating, Router router) {
    List<Route> routes = new ArrayList<>();
    int most = bounds.stream().mapToInt(each -> each.length - 1).max().orElse(0);
    for (int index = 0; index < most; index++) {
      for (int member = 0; member < seating.members(); member++) {
        int rank = seating.rank(member);
        if (index < bounds.get(rank).length - 1) {
          routes.add(router.route((long) index * tensors.size() + rank, member, index + member));
        }
      }
    }
    return routes;
  }

  long count() {
    return bounds.stream().mapToLong(each -> each.length - 1).sum();
  }

  int rankOf(long piece) {
    return (int) (piece % tensors.size());
  }

  private long start(long piece) {
    return bounds.get(rankOf(piece))[(int) (piece / tensors.size())];
  }

  long length(long piece) {
    return start(piece + tensors.size()) - start(piece);
  }

  Tensor in(long piece) {
    return in(tensors.get(rankOf(piece)), piece);
  }

  /** Returns the same range as a chunk, in another tensor of the same length as the chunk's. */
  Tensor in(Tensor other, long piece) {
    return other.slice(start(piece), length(piece));
  }
}
