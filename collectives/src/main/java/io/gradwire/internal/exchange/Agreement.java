package io.gradwire.internal.exchange;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import io.gradwire.internal.wire.MalformedException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Finds out, in one round, whether all members made the same call, and if not, where they differ.
 */
final class Agreement {
  /** An explanation is one message. Facts beyond this are left out of it. */
  private static final int MAX_EXPLANATION_BYTES = 250_000;

  private final Call call;
  private final Message.@Nullable Open[] opens;
  private int matching;
  private boolean disputed;

  Agreement(Call call, int members) {
    this.call = call;
    opens = new Message.Open[members];
  }

  /** Records a member's opening, and returns whether it made the same call. */
  boolean open(int member, Message.Open open) {
    if (hasOpened(member)) {
      throw new MalformedException("opened a round twice");
    }
    opens[member] = open;
    disputed |= differs(member);
    matching += differs(member) ? 0 : 1;
    return !differs(member);
  }

  boolean hasOpened(int member) {
    return opens[member] != null;
  }

  boolean differs(int member) {
    Message.Open open = opens[member];
    return open != null && open.signature() != call.signature();
  }

  boolean isDisputed() {
    return disputed;
  }

  boolean isReached() {
    return matching == opens.length;
  }

  List<Offer> offers() {
    return Stream.of(opens).map(open -> requireNonNull(open).offer()).toList();
  }

  Message.Explain explanation() {
    List<String> texts = new ArrayList<>();
    int bytes = 0;
    for (Call.Fact fact : call.facts()) {
      bytes += Integer.BYTES + fact.text().getBytes(UTF_8).length;
      if (bytes <= MAX_EXPLANATION_BYTES) {
        texts.add(fact.text());
      }
    }
    return new Message.Explain(texts);
  }

  /** Words the first difference between our call and a peer's. */
  String difference(String ourName, String theirName, List<String> theirs) {
    List<String> ours = explanation().facts();
    int at = Arrays.mismatch(ours.toArray(), theirs.toArray());
    if (at < 0) {
      return ourName
          + " and "
          + theirName
          + " differ beyond their first "
          + ours.size()
          + " details; build the same model on every rank";
    }
    return "%s has %s, but %s has %s; %s"
        .formatted(
            ourName,
            factAt(ours, at),
            theirName,
            factAt(theirs, at),
            call.facts().get(Math.min(at, ours.size() - 1)).remedy());
  }

  private static String factAt(List<String> facts, int at) {
    return at < facts.size() ? facts.get(at) : "no such thing";
  }
}
