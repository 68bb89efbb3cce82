package io.gradwire.internal.exchange;

import io.gradwire.compress.Tensor;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * What all members must agree on in a round, as a chain of facts. Only its hash travels, until two
 * hashes differ. Immutable, so a reducer builds its long chain once.
 */
public final class Call {
  private static final long FNV_OFFSET = 0xcbf29ce484222325L;
  private static final long FNV_PRIME = 0x100000001b3L;
  private static final int MAX_FACT_CHARS = 300;

  /** One thing to agree on, and what to do if the ranks do not. */
  record Fact(String text, String remedy) {}

  private final String title;
  private final @Nullable Call earlier;
  private final Fact fact;
  private final long signature;

  private Call(String title, @Nullable Call earlier, String text, String remedy) {
    this.title = title;
    this.earlier = earlier;
    String printable =
        text.length() > MAX_FACT_CHARS ? text.substring(0, MAX_FACT_CHARS) + "..." : text;
    fact = new Fact(printable, remedy);
    long hash = earlier == null ? FNV_OFFSET : earlier.signature;
    for (int i = 0; i <= text.length(); i++) {
      hash = (hash ^ (i < text.length() ? text.charAt(i) : '\n')) * FNV_PRIME;
    }
    signature = hash;
  }

  /** Starts a chain. The title, such as {@code barrier}, also opens the round's errors. */
  public static Call of(String title) {
    return new Call(
        title, null, "the call " + title, "make the same calls in the same order on every rank");
  }

  /** Adds a fact, worded to follow "rank 2 has". */
  public Call with(String text, String remedy) {
    return new Call(title, this, text, remedy);
  }

  /** Adds a tensor's length and type. */
  public Call with(Tensor tensor) {
    return with(
        "a tensor of " + tensor.length() + " " + tensor.dataType(),
        "pass the same length and type on every rank");
  }

  public String title() {
    return title;
  }

  long signature() {
    return signature;
  }

  List<Fact> facts() {
    Deque<Fact> facts = new ArrayDeque<>();
    for (Call link = this; link != null; link = link.earlier) {
      facts.addFirst(link.fact);
    }
    return List.copyOf(facts);
  }
}
