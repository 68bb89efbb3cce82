package io.gradwire.compress.internal.codec;

import io.gradwire.compress.internal.spec.SpecText;
import java.util.Locale;

/** How a piece may travel. The first three are the values of the option {@code exchange}. */
public enum Routing {
  /** Whichever of the next two takes less time. */
  AUTO,
  /** Every member gets every term, and sums them itself. */
  GATHER,
  /** One member merges the terms, and sends the sum to all. */
  OWNERS,
  /** Like {@link #GATHER}, and the terms cannot be merged on the way, even inside a site. */
  UNMERGED;

  static Routing parse(SpecText text) {
    return valueOf(
        text.choice("exchange", "auto", "auto", "gather", "owners").toUpperCase(Locale.ROOT));
  }

  /** As a spec spells it. */
  String word() {
    return name().toLowerCase(Locale.ROOT);
  }
}
