package io.gradwire.compress.internal.codec;

/** How a piece may travel. The first three are the values of the option {@code exchange}. */
public enum Routing {
  /** Whichever of the next two takes less time. */
  AUTO,
  /** Every member gets every term, and sums them itself. */
  GATHER,
  /** One member merges the terms, and sends the sum to all. */
  OWNERS,
  /** Like {@link #GATHER}, and the terms cannot be merged on the way, even inside a site. */
  UNMERGED
}
