package io.gradwire.internal.group;

import io.gradwire.GradwireException;
import io.gradwire.MismatchException;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Lets a worker that is joining fail the running group. */
public final class JoinerAbort {
  private static final Logger LOG = LoggerFactory.getLogger(JoinerAbort.class);

  private JoinerAbort() {}

  /**
   * Fails the members with errors that repeat {@code reason}. The joiner's communicator fails too.
   */
  public static void stopGroup(GroupCommunicator joiner, String reason) {
    try {
      joiner
          .callQueue()
          .await(
              protocol -> protocol.stopGroup(reason),
              joiner.settings().transport().peerTimeout(),
              "the group will fail in its next call");
    } catch (GradwireException e) {
      // The group has already ended, or its members are busy between two calls.
      LOG.debug("Rank {} has not seen the group stop", joiner.rank(), e);
    }
    joiner.abandon(new MismatchException(reason));
  }
}
