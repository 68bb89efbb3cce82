package io.gradwire.internal.election;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.Coordinator;
import io.gradwire.internal.membership.CoordinatorDirectory;
import io.gradwire.internal.membership.ElectionResult;
import io.gradwire.internal.membership.NodeContact;
import io.gradwire.internal.membership.ViewStore;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.transport.internal.trust.PeerRole;
import java.util.List;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * Elections among the workers of an elastic job. Rank 0 listens at the job's address, its
 * <i>home</i>, and founds the journal there. A restarted rank 0 cannot know that the job is still
 * running, so the voters keep dialling that address and tell it.
 */
final class MemberElectionPolicy implements ElectionPolicy {
  private final NodeContext context;
  private final WorkerNodeSettings settings;

  /** The voters of an earlier run at this address, which may be cut off from it but training. */
  private final List<NodeContact> earlierVoters;

  /** Whether that run's rank 0 crashed, failed or left, and did not close. */
  private final boolean wasLost;

  private List<NodeContact> recordedVoters;

  MemberElectionPolicy(NodeContext context, WorkerNodeSettings settings) {
    this.context = context;
    this.settings = settings;
    earlierVoters = settings.isHome() ? settings.lastVoters().read() : List.of();
    recordedVoters = earlierVoters;
    wasLost = !earlierVoters.isEmpty() && !settings.lastVoters().hasClosed();
  }

  @Override
  public JournalAction tick(@Nullable JournalReplica replica, @Nullable Coordinator coordinator) {
    CoordinatorDirectory directory = context.directory();
    boolean formed = replica != null && replica.journal.hasFormed();
    if (!settings.isHome()) {
      if (replica != null && replica.journal.isRunning()) {
        context.links().keepOpen(OutgoingNodeLinks.anyNodeAt(directory.home()));
      }
      return JournalAction.NONE;
    }
    if (directory.isBound()
        && replica != null
        && replica.journalId != directory.latest().journal()) {
      // This worker has found the running job before its voters have dialled.
      return JournalAction.ABANDON;
    }
    if (formed || directory.isBound()) {
      boolean ended =
          replica != null && replica.journal.hasFormed() && !replica.journal.isRunning();
      record(ended ? List.of() : directory.latest().voters());
      return JournalAction.NONE;
    }
    if (context.peers().present().stream().anyMatch(peer -> peer.presence().running())) {
      return replica == null ? JournalAction.NONE : JournalAction.ABANDON;
    }
    if (coordinator != null) {
      guardAgainstSecondGroup(coordinator);
    }
    return replica == null ? JournalAction.FOUND : JournalAction.NONE;
  }

  private void record(List<NodeContact> voters) {
    if (!voters.equals(recordedVoters)) {
      recordedVoters = voters;
      settings.lastVoters().write(voters);
    }
  }

  private void guardAgainstSecondGroup(Coordinator coordinator) {
    earlierVoters.forEach(context.links()::keepOpen);
    Optional<NodeContact> unaccounted =
        earlierVoters.stream().filter(voter -> !context.links().isRefused(voter)).findFirst();
    String remedy =
        "; start more ranks, or else delete " + settings.lastVoters() + " and start rank 0 again";
    if (unaccounted.isPresent()) {
      coordinator.requireFounders(
          settings.world().size() - settings.world().minMembers() + 1,
          "an earlier run of this job may still be training, since its worker at "
              + context.directory().dialable(unaccounted.get().address())
              + " has not been seen to exit"
              + remedy);
    } else {
      // By itself, it would train the job again, and overwrite its exported model.
      coordinator.requireFounders(
          wasLost ? 2 : 1,
          "an earlier run of this job may have finished since it lost rank 0" + remedy);
    }
  }

  @Override
  public NodeContact ownContact() {
    return new NodeContact(
        context.ownNode(),
        requireNonNull(settings.homeContact()),
        context.environment().trust().key());
  }

  /** A node that would refuse some member's key would evict that member once it led. */
  @Override
  public boolean acceptsInvitation(long journal, @Nullable JournalReplica replica) {
    return context.directory().isBound()
        && journal == context.directory().latest().journal()
        && settings.memberKeys().get().stream()
            .allMatch(key -> context.environment().trust().allows(key, PeerRole.WORKER));
  }

  @Override
  public Coordinator createCoordinator(ViewStore store) {
    Coordinator coordinator = Coordinator.elected(settings.world(), store, context.ownNode());
    if (store.read().isEmpty()) {
      guardAgainstSecondGroup(coordinator);
    }
    return coordinator;
  }

  @Override
  public List<NodeContact> candidates(Coordinator coordinator) {
    return coordinator.electableMembers();
  }

  /** Until a group has formed, this journal may still give way to a running one. */
  @Override
  public ElectionResult result(JournalReplica replica, List<NodeContact> voters) {
    HostPort home = context.directory().home();
    return replica.journal.hasFormed()
        ? new ElectionResult(
            replica.journalId, replica.term(), replica.revision(), voters, true, home)
        : ElectionResult.NONE;
  }

  @Override
  public String describeAbsence() {
    return "that worker has not joined a job whose members elect their coordinator";
  }
}
