package io.gradwire.internal.exchange;

import io.gradwire.compress.internal.codec.Routing;

/**
 * Where one piece of a round comes from and goes to.
 *
 * @param piece its number, the same on every member that handles it
 * @param source the member that has it, or {@link #ALL} if each has a term of it
 * @param sink the member that gets it, or {@link #ALL}
 * @param way how terms from all get to all; never {@link Routing#AUTO}
 * @param turn a count that spreads the pieces over the members who merge and pass them on
 * @param after an earlier piece that must be delivered before this one is encoded, or -1
 */
public record Route(long piece, int source, int sink, Routing way, int turn, long after) {
  public static final int ALL = -1;

  /** Every member's term is combined for every member. */
  public static Route allToAll(int piece, Routing way, int after) {
    return new Route(piece, ALL, ALL, way, piece, after);
  }

  /** Every member's term is combined for one. */
  public static Route allToOne(long piece, int sink, int turn) {
    return new Route(piece, ALL, sink, Routing.OWNERS, turn, -1);
  }

  /** One member's piece goes as it is to one member, or to {@link #ALL}. */
  public static Route from(long piece, int source, int sink, int turn) {
    return new Route(piece, source, sink, Routing.UNMERGED, turn, -1);
  }
}
