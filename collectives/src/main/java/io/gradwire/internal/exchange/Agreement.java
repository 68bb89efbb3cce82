package io.gradwire.internal.exchange;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.wire.MalformedException;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Collects the OPEN messages of one round for {@link Rounds}, and checks that all members made the same call. */
final class Agreement {

  private final Call call;
  private final Message.@Nullable Open[] opens;
  private int matching;
  private boolean disputed;

  Agreement(Call call, int members) {
    this.call = call;
    opens = new Message.Open[members];
  }

  /** Records a member's OPEN message, and returns whether its signature matches this member's. */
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

  int deference(int member) {
    return requireNonNull(opens[member]).deference();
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

  /** Returns the bandwidth samples of the members that sent one. */
  List<Reading> readings() {
    return Stream.of(opens)
        .flatMap(open -> Stream.ofNullable(requireNonNull(open).reading()))
        .toList();
  }
}
