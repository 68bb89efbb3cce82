package io.gradwire.internal.exchange;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.compress.Tensor;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Deque;
import java.util.List;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/**
 * The facts about a collective call that all members must agree on, such as its name, tensor length
 * and codec. Only their hash is sent, unless two hashes differ. It is an immutable linked list, so
 * a reducer builds its long list once and appends to it in each round.
 */
public final class CallSignature {
  private static final long FNV_OFFSET = 0xcbf29ce484222325L;
  private static final long FNV_PRIME = 0x100000001b3L;
  private static final int MAX_FACT_CHARS = 300;

  /** The facts must fit in one EXPLAIN message. Those beyond this size are left out of it. */
  private static final int MAX_EXPLAIN_BYTES = 250_000;

  /** One thing that the ranks must agree on, and the advice to give if they do not. */
  private record Fact(String text, String remedy) {}

  private final String title;
  private final @Nullable CallSignature previous;
  private final Fact fact;
  private final long hash;

  private final boolean leavesOnMismatch;

  private CallSignature(
      String title,
      @Nullable CallSignature previous,
      String text,
      String remedy,
      boolean leavesOnMismatch) {
    this.leavesOnMismatch = leavesOnMismatch;
    this.title = title;
    this.previous = previous;
    String printable =
        text.length() > MAX_FACT_CHARS ? text.substring(0, MAX_FACT_CHARS) + "..." : text;
    fact = new Fact(printable, remedy);
    long running = previous == null ? FNV_OFFSET : previous.hash;
    for (int i = 0; i <= text.length(); i++) {
      running = (running ^ (i < text.length() ? text.charAt(i) : '\n')) * FNV_PRIME;
    }
    hash = running;
  }

  /**
   * Starts a signature. The title, such as {@code barrier}, also begins the round's error messages.
   */
  public static CallSignature of(String title) {
    return new CallSignature(
        title,
        null,
        "the call " + title,
        "make the same calls in the same order on every rank",
        false);
  }

  /**
   * Starts the signature of a call whose caller leaves the group if another member makes a
   * different call. The other members then see a lost worker instead of a mismatch.
   */
  public static CallSignature leavingOnMismatch(String title) {
    CallSignature plain = of(title);
    return new CallSignature(title, null, plain.fact.text, plain.fact.remedy, true);
  }

  /** Returns a signature with one more fact. The text must read well after "rank 2 has". */
  public CallSignature with(String text, String remedy) {
    return new CallSignature(title, this, text, remedy, leavesOnMismatch);
  }

  /** Returns a signature that also covers a tensor's length and type. */
  public CallSignature with(Tensor tensor) {
    return with(
        "a tensor of " + tensor.length() + " " + tensor.dataType(),
        "pass the same length and type on every rank");
  }

  public String title() {
    return title;
  }

  public long hash() {
    return hash;
  }

  boolean leavesOnMismatch() {
    return leavesOnMismatch;
  }

  /** Returns as many of the facts as fit in one message. */
  public List<String> factTexts() {
    List<String> texts = new ArrayList<>();
    int bytes = 0;
    for (Fact each : facts()) {
      bytes += Integer.BYTES + each.text.getBytes(UTF_8).length;
      if (bytes <= MAX_EXPLAIN_BYTES) {
        texts.add(each.text);
      }
    }
    return texts;
  }

  /** Describes the first difference between this call's facts and a peer's, with the remedy. */
  public String describeDifference(String ourName, String theirName, List<String> theirs) {
    List<String> ours = factTexts();
    int at = Arrays.mismatch(ours.toArray(), theirs.toArray());
    if (at < 0) {
      return ourName
          + " and "
          + theirName
          + " differ beyond their first "
          + ours.size()
          + " details; build the same model on every rank";
    }
    return String.format(
        Locale.ROOT,
        "%s has %s, but %s has %s; %s",
        ourName,
        factAt(ours, at),
        theirName,
        factAt(theirs, at),
        facts().get(Math.min(at, ours.size() - 1)).remedy);
  }

  private static String factAt(List<String> facts, int at) {
    return at < facts.size() ? facts.get(at) : "no such thing";
  }

  private List<Fact> facts() {
    Deque<Fact> facts = new ArrayDeque<>();
    for (CallSignature node = this; node != null; node = node.previous) {
      facts.addFirst(node.fact);
    }
    return List.copyOf(facts);
  }
}
