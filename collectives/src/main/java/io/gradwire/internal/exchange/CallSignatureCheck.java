package io.gradwire.internal.exchange;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.wire.MalformedMessageException;
import java.util.List;
import java.util.Locale;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Collects the OPEN messages of one round for {@link RoundRunner}, and checks that all members made
 * the same call.
 */
final class CallSignatureCheck {

  private final CallSignature call;
  private final RoundMessage.@Nullable Open[] openMessages;
  private int matchCount;
  private boolean mismatched;

  CallSignatureCheck(CallSignature call, int members) {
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
    return open != null && !open.matches(call);
  }

  /** Describes how the call of a member that {@link #hasDifferentCall} differs, with the remedy. */
  String describeMismatch(String ourName, String theirName, int member, CallSignature theirs) {
    int theirEpoch = requireNonNull(openMessages[member]).specEpoch();
    if (theirEpoch == call.specEpoch() || !theirs.title().equals(call.title())) {
      return call.describeDifference(ourName, theirName, theirs);
    }
    return String.format(
        Locale.ROOT,
        "%s is in spec epoch %d and %s in spec epoch %d, so they are at different points of a"
            + " warm-up or of the changes to the compression; %s",
        ourName,
        call.specEpoch(),
        theirName,
        theirEpoch,
        theirs.hash() == call.hash()
            ? "change the compression before the same round on every rank"
            : call.describeDifference(ourName, theirName, theirs));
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

  List<RoundContributionMetadata> contributions() {
    return Stream.of(openMessages).map(open -> requireNonNull(open).contribution()).toList();
  }

  /** Returns the bandwidth samples of the members that sent one. */
  List<BandwidthSample> samples() {
    return Stream.of(openMessages)
        .flatMap(open -> Stream.ofNullable(requireNonNull(open).sample()))
        .toList();
  }
}
