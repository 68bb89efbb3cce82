package io.gradwire.internal.membership;

import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.RecordCodec;
import java.util.List;

/**
 * Who the elected coordinator is, and who can succeed it. Only that coordinator writes these.
 *
 * @param journal a random number that identifies the replicated journal of views
 * @param term the number of the election; a later coordinator of the journal has a higher one
 * @param revision rises when the voters change
 * @param voters the nodes that hold the journal, the coordinator first
 * @param amongMembers whether the nodes are the job's workers, and not separate processes
 * @param home among members, the address at which rank 0 listens, as the sender dials it
 */
public record ElectionResult(
    long journal,
    int term,
    long revision,
    List<NodeContact> voters,
    boolean amongMembers,
    HostPort home)
    implements RecordCodec.Validated {
  public static final ElectionResult NONE =
      new ElectionResult(0, 0, 0, List.of(), false, new HostPort("", 0));

  private static final int MAX_NODES = 16;

  public ElectionResult withHome(HostPort other) {
    return new ElectionResult(journal, term, revision, voters, amongMembers, other);
  }

  public boolean exists() {
    return !voters.isEmpty();
  }

  /** The coordinator's node. */
  public long leader() {
    return exists() ? voters.get(0).node() : NodeContact.NO_NODE;
  }

  @Override
  public void validate() {
    if (voters.size() > MAX_NODES || !home.isWellFormed()) {
      throw new MalformedMessageException("sent an impossible list of coordinators");
    }
  }
}
