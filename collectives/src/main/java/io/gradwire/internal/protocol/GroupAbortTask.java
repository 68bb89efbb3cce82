package io.gradwire.internal.protocol;

import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * The task with which a joiner fails the running group with a mismatch. It sends an abort to its
 * donor, whose failure reaches the other members, and waits until the donor has gone. If the joiner
 * left at once, the donor might learn that from the coordinator first, and drop the abort.
 */
final class GroupAbortTask implements ProtocolTask<Boolean> {
  private final Supplier<@Nullable JoinerProtocol> currentJoin;
  private final String reason;
  private @Nullable RemotePeer donor;

  GroupAbortTask(Supplier<@Nullable JoinerProtocol> currentJoin, String reason) {
    this.currentJoin = currentJoin;
    this.reason = reason;
  }

  @Override
  public @Nullable Boolean poll() {
    JoinerProtocol joinerProtocol = currentJoin.get();
    if (donor == null && joinerProtocol != null) {
      donor = joinerProtocol.leadDonor;
      donor.send(new PeerMessage.Abort(0, true, reason));
    }
    boolean gone =
        joinerProtocol == null
            || joinerProtocol.leadDonor != donor
            || joinerProtocol.leadDonor.lossReason() != null;
    return gone ? true : null;
  }

  @Override
  public String errorPrefix() {
    return "cannot stop the group: ";
  }
}
