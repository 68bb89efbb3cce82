package io.gradwire.internal.protocol;

/**
 * Tags sends and receives with their position among a worker's collective calls.
 *
 * <p>A joiner misses everything before its join point, so counting alone would pair a receive with
 * another step's send. A <em>step</em> lasts from one join point to the next. A receive takes only
 * a send of its own step, from its own round or an earlier one.
 *
 * <p>A loop with a join point between each send and its receive would still pair them, one
 * iteration apart. It shows only in its first iteration, where one half has no partner. So such a
 * half marks its direction as <em>out of step</em> for the rest of the job, unless the members have
 * changed in that step. A correct program can then leave a half alone, and must go on working.
 *
 * <p>A group that is not elastic has no joiners. All its tags are equal, so that the n-th receive
 * gets the n-th send whatever calls lie between them.
 */
final class SendReceiveTags {
  /**
   * The position of a send or a receive.
   *
   * @param round how many rounds the worker had begun
   * @param step the same count just after its latest join point
   */
  public record Tag(long round, long step) {}

  private final boolean elastic;
  private long round;
  private long step;

  /** The first step after the latest change of members, or no step yet. */
  private long stableSinceStep;

  SendReceiveTags(boolean elastic) {
    this.elastic = elastic;
  }

  boolean isEnabled() {
    return elastic;
  }

  /** Returns the tag of a transfer that starts now. */
  Tag current() {
    return new Tag(round, step);
  }

  void onRoundBegun(long number, boolean isJoinPoint) {
    if (elastic) {
      round = number + 1;
      step = isJoinPoint ? round : step;
    }
  }

  void onRoundFinished(boolean membersChanged) {
    if (membersChanged) {
      stableSinceStep = Long.MAX_VALUE;
    } else if (round == step) {
      stableSinceStep = Math.min(stableSinceStep, step);
    }
  }

  /** Whether the members have stayed the same since the start of a step. */
  boolean isStableSince(long earlierStep) {
    return earlierStep >= stableSinceStep;
  }
}
