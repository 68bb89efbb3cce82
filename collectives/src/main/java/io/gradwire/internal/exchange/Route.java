package io.gradwire.internal.exchange;

import io.gradwire.compress.internal.codec.Routing;

/**
 * Where one chunk of a {@link RoutedExchange} comes from and goes to.
 * @param piece the chunk's number, which is the same on every member that handles it
 * @param source the member that has the chunk, or {@link #ALL} if every member has an addend for it
 * @param sink the member that receives it, or {@link #ALL}
 * @param way how the addends travel; never {@link Routing#AUTO}
 * @param turn a counter that spreads the work of merging and forwarding chunks over the members
 * @param after an earlier chunk that must be delivered before this one is encoded, or -1
 */
public record Route(long piece, int source, int sink, Routing way, int turn, long after) {
  public static final int ALL = -1;

  /** Returns a route that combines all members' addends for every member. */
  public static Route allToAll(int piece, Routing way, int after) {
    return new Route(piece, ALL, ALL, way, piece, after);
  }

  /** Returns a route that combines all members' addends for one member. */
  public static Route allToOne(long piece, int sink, int turn) {
    return new Route(piece, ALL, sink, Routing.OWNERS, turn, -1);
  }

  /** Returns a route that carries one member's chunk unchanged to one member, or to {@link #ALL}. */
  public static Route from(long piece, int source, int sink, int turn) {
    return new Route(piece, source, sink, Routing.UNMERGED, turn, -1);
  }
}
