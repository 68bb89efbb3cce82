package io.gradwire.internal.exchange;

import io.gradwire.compress.internal.codec.ExchangePattern;

/**
 * Where one chunk of a {@link RoutedChunkExchange} comes from and goes to.
 *
 * @param chunk the chunk's number, which is the same on every member that handles it
 * @param source the member that has the chunk, or {@link #ALL} if every member has an addend for it
 * @param destination the member that receives it, or {@link #ALL}
 * @param routing how the addends travel; never {@link ExchangePattern#AUTO}
 * @param rotation a counter that spreads the work of merging and forwarding chunks over the members
 * @param dependsOn an earlier chunk that must be delivered before this one is encoded, or -1
 */
public record ChunkRoute(
    long chunk,
    int source,
    int destination,
    ExchangePattern routing,
    int rotation,
    long dependsOn) {
  public static final int ALL = -1;

  /** Returns a route that combines all members' addends for every member. */
  public static ChunkRoute allToAll(int chunk, ExchangePattern routing, int dependsOn) {
    return new ChunkRoute(chunk, ALL, ALL, routing, chunk, dependsOn);
  }

  /** Returns a route that combines all members' addends for one member. */
  public static ChunkRoute allToOne(long chunk, int destination, int rotation) {
    return new ChunkRoute(chunk, ALL, destination, ExchangePattern.OWNERS, rotation, -1);
  }

  /**
   * Returns a route that carries one member's chunk unchanged to one member, or to {@link #ALL}.
   */
  public static ChunkRoute unmerged(long chunk, int source, int destination, int rotation) {
    return new ChunkRoute(chunk, source, destination, ExchangePattern.UNMERGED, rotation, -1);
  }
}
