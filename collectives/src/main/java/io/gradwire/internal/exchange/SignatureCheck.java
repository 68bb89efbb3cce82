package io.gradwire.internal.exchange;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.wire.MalformedMessageException;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Collects the OPEN messages of one round for {@link RoundRunner}, and checks that all members made
 * the same call.
 */
final class SignatureCheck {

  private final CallSignature call;
  private final RoundMessage.@Nullable Open[] openMessages;
  private int matchCount;
  private boolean mismatched;

  SignatureCheck(CallSignature call, int members) {
    this.call = call;
    openMessages = new RoundMessage.Open[members];
  }

  /** Records a member's OPEN message, and returns whether its signature matches this member's. */
  boolean recordOpen(int member, RoundMessage.Open open) {
    if (hasOpened(member)) {
      throw new MalformedMessageException("opened a round twice");
    }
    openMessages[member] = open;
    mismatched |= hasDifferentCall(member);
    matchCount += hasDifferentCall(member) ? 0 : 1;
    return !hasDifferentCall(member);
  }

  boolean hasOpened(int member) {
    return openMessages[member] != null;
  }

  boolean hasDifferentCall(int member) {
    RoundMessage.Open open = openMessages[member];
    return open != null && open.signatureHash() != call.hash();
  }

  int yieldLevel(int member) {
    return requireNonNull(openMessages[member]).yieldLevel();
  }

  boolean hasMismatch() {
    return mismatched;
  }

  boolean allMatch() {
    return matchCount == openMessages.length;
  }

  List<RoundContribution> contributions() {
    return Stream.of(openMessages).map(open -> requireNonNull(open).contribution()).toList();
  }

  /** Returns the bandwidth samples of the members that sent one. */
  List<BandwidthSample> samples() {
    return Stream.of(openMessages)
        .flatMap(open -> Stream.ofNullable(requireNonNull(open).sample()))
        .toList();
  }
}
