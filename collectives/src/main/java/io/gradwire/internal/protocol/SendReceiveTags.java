package io.gradwire.internal.protocol;

import java.util.HashMap;
import java.util.Map;

/**
 * Tags sends and receives with their position among a worker's collective calls.
 *
 * <p>A joiner misses everything before its join point, so counting alone would pair a receive with
 * another step's send. A <em>step</em> lasts from one join point to the next. A receive takes only
 * a send of its own step, from its own round or an earlier one.
 *
 * <p>A loop with a join point between each send and its receive would still pair them, one
 * iteration apart. It shows only in its first iteration, where one half has no partner. So such a
 * half marks its direction as <em>out of step</em> for the rest of the job, unless a loss or a join
 * explains it: the members have changed, and one end has used that direction in an earlier step.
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
   * @param firstStep the step in which the worker first used this direction, if it has
   */
  public record Tag(long round, long step, long firstStep) {}

  private final boolean elastic;
  private final Map<Integer, Long> firstSendSteps = new HashMap<>();
  private final Map<Integer, Long> firstReceiveSteps = new HashMap<>();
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
  Tag assign(PeerTransfer transfer) {
    (transfer.isSend ? firstSendSteps : firstReceiveSteps).putIfAbsent(transfer.rank, step);
    return current(transfer.isSend, transfer.rank);
  }

  /** Returns this worker's position for sends to a rank, or for receives from it. */
  Tag current(boolean isSend, int rank) {
    Map<Integer, Long> firstSteps = isSend ? firstSendSteps : firstReceiveSteps;
    return new Tag(round, step, firstSteps.getOrDefault(rank, Long.MAX_VALUE));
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
