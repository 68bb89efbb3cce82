package io.gradwire.internal.protocol;

/**
 * Tags sends and receives with their position among a worker's collective calls.
 *
 * <p>A joiner misses everything before its join point, so counting alone would pair a receive with
 * another step's send. A <em>step</em> lasts from one join point to the next. A receive takes only
 * a send of its own step, from its own round or an earlier one.
 *
 * <p>A group that is not elastic has no joiners. All its tags are equal, so that the n-th receive
 * gets the n-th send whatever calls lie between them.
 */
final class TransferTags {
  /**
   * The position of a send or a receive. Only a send's {@code round} goes on the wire.
   *
   * @param round how many rounds the worker had begun
   * @param stepStart the same count just after its latest join point
   */
  record Tag(long round, long stepStart) {}

  private final boolean elastic;
  private Tag current = new Tag(0, 0);

  /** The start of the step after the latest change of members, or of no step yet. */
  private long stableSinceRound;

  TransferTags(boolean elastic) {
    this.elastic = elastic;
  }

  boolean isEnabled() {
    return elastic;
  }

  /** Returns the tag of a transfer that starts now. */
  Tag current() {
    return current;
  }

  void onRoundBegun(long number, boolean isJoinPoint) {
    if (elastic) {
      current = new Tag(number + 1, isJoinPoint ? number + 1 : current.stepStart);
    }
  }

  void onRoundFinished(boolean membersChanged) {
    if (membersChanged) {
      stableSinceRound = Long.MAX_VALUE;
    } else if (current.round == current.stepStart) {
      stableSinceRound = Math.min(stableSinceRound, current.round);
    }
  }

  /**
   * Whether the members have stayed the same since the start of the step that includes this round.
   * If so, no join or loss explains why a send or a receive of that round had no partner.
   */
  boolean isStableSince(long round) {
    return round >= stableSinceRound;
  }
}
