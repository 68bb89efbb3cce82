package io.gradwire.internal.call;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.Grid;
import io.gradwire.internal.exchange.Route;
import io.gradwire.internal.exchange.Seating;
import java.util.ArrayList;
import java.util.List;

/**
 * One tensor for each rank, each cut into pieces. With W ranks, piece i of rank r has the number iW
 * + r.
 */
final class Shards {
  /** Makes a piece's route. */
  interface Router {
    Route route(long piece, int member, int turn);
  }

  final List<Tensor> tensors;
  private final List<Grid> grids;

  Shards(List<Tensor> tensors, Coder coder) {
    this.tensors = tensors;
    grids = tensors.stream().map(tensor -> coder.cut(tensor, 1)).toList();
  }

  /** The members' pieces in turns, which keeps every link busy. */
  List<Route> routes(Seating seating, Router router) {
    List<Route> routes = new ArrayList<>();
    int most = grids.stream().mapToInt(Grid::count).max().orElse(0);
    for (int index = 0; index < most; index++) {
      for (int member = 0; member < seating.members(); member++) {
        int rank = seating.rank(member);
        if (index < grids.get(rank).count()) {
          routes.add(router.route((long) index * tensors.size() + rank, member, index + member));
        }
      }
    }
    return routes;
  }

  long count() {
    return grids.stream().mapToLong(Grid::count).sum();
  }

  int rankOf(long piece) {
    return (int) (piece % tensors.size());
  }

  long length(long piece) {
    return grids.get(rankOf(piece)).length((int) (piece / tensors.size()));
  }

  Tensor in(long piece) {
    return in(tensors.get(rankOf(piece)), piece);
  }

  /** Views a piece of another tensor, which is as long as that piece's rank's. */
  Tensor in(Tensor other, long piece) {
    return grids.get(rankOf(piece)).in(other, (int) (piece / tensors.size()));
  }
}
