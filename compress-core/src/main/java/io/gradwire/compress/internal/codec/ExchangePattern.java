package io.gradwire.compress.internal.codec;

import io.gradwire.compress.internal.spec.SpecParser;

/**
 * How a chunk is exchanged within a group. The first three constants are the values of the option
 * {@code exchange}.
 */
public enum ExchangePattern {
  /** Whichever of {@link #GATHER} and {@link #OWNERS} is faster. */
  AUTO,
  /** Every member receives every addend, and sums them itself. */
  GATHER,
  /** One member, the owner, merges the addends and sends the sum to all. */
  OWNERS,
  /** Like {@link #GATHER}, but the addends must not be merged on the way, even inside a site. */
  UNMERGED;

  /** Reads the option {@code exchange}, for {@link CodecSpec#routing}. */
  public static String readOption(SpecParser text) {
    return text.choice("exchange", "auto", "auto", "gather", "owners");
  }
}
