package io.gradwire.internal.election;

import io.gradwire.internal.election.IncomingNodeLinks.PresentNode;
import io.gradwire.internal.membership.Coordinator;
import io.gradwire.internal.membership.ElectionResult;
import io.gradwire.internal.membership.NodeContact;
import io.gradwire.internal.membership.ViewStore;
import io.gradwire.internal.settings.HostPort;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.List;
import java.util.Set;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Elections among separate coordinators, which all have the same list of addresses. Each dials the
 * whole list, and learns its own address from the one at which it is dialled.
 *
 * <p>They keep nothing on disk. The one whose address sorts first founds a journal only when all
 * are connected and none has one, so there are never two. If most voters have been lost, all give
 * up the old journal once they are connected again, and the coordinator then recovers the view from
 * the members.
 */
final class StandaloneElectionPolicy implements ElectionPolicy {
  private static final Logger LOG = LoggerFactory.getLogger(StandaloneElectionPolicy.class);

  private final NodeContext context;
  private final List<HostPort> addresses;
  private long leaderlessSinceNs = -1;
  private boolean hasWarned;

  StandaloneElectionPolicy(NodeContext context) {
    this.context = context;
    addresses =
        context.directory().configured().stream()
            .sorted(Comparator.comparing(HostPort::toString))
            .toList();
  }

  private boolean hasSameList(PresentNode peer) {
    return Set.copyOf(peer.presence().listed()).equals(Set.copyOf(addresses));
  }

  private List<HostPort> missing() {
    List<HostPort> missing = new ArrayList<>(addresses);
    missing.remove(context.peers().dialledAddress());
    context.peers().present().stream()
        .filter(this::hasSameList)
        .forEach(peer -> missing.remove(peer.contact().address()));
    return missing;
  }

  @Override
  public JournalAction tick(@Nullable JournalReplica replica, @Nullable Coordinator coordinator) {
    addresses.forEach(address -> context.links().keepOpen(OutgoingNodeLinks.anyNodeAt(address)));
    Collection<PresentNode> others = context.peers().present();
    if (!hasWarned && !others.stream().allMatch(this::hasSameList)) {
      hasWarned = true;
      LOG.warn("The coordinators cannot work together, since {}", describeAbsence());
    }
    if (!missing().isEmpty()
        || (replica != null && replica.leads())
        || others.stream().anyMatch(peer -> peer.presence().leads())) {
      leaderlessSinceNs = -1;
      return JournalAction.NONE;
    }
    leaderlessSinceNs = leaderlessSinceNs < 0 ? context.nowNs() : leaderlessSinceNs;
    if (replica != null) {
      return context.nowNs() - leaderlessSinceNs > 2 * context.timing().electionNs()
          ? JournalAction.ABANDON
          : JournalAction.NONE;
    }
    boolean isFirst = context.peers().dialledAddress().equals(addresses.get(0));
    return isFirst && others.stream().noneMatch(peer -> peer.presence().holdsJournal())
        ? JournalAction.FOUND
        : JournalAction.NONE;
  }

  @Override
  public NodeContact ownContact() {
    return new NodeContact(
        context.ownNode(), context.peers().dialledAddress(), context.environment().trust().key());
  }

  @Override
  public boolean acceptsInvitation(long journal, @Nullable JournalReplica replica) {
    return replica == null || replica.journalId == journal || !replica.hasLeader();
  }

  @Override
  public Coordinator createCoordinator(ViewStore store) {
    return Coordinator.standalone(store);
  }

  @Override
  public List<NodeContact> candidates(Coordinator coordinator) {
    return context.peers().present().stream()
        .filter(
            peer ->
                hasSameList(peer)
                    && !peer.presence().retiring()
                    && addresses.contains(peer.contact().address()))
        .map(PresentNode::contact)
        .toList();
  }

  @Override
  public ElectionResult result(JournalReplica replica, List<NodeContact> voters) {
    return new ElectionResult(
        replica.journalId, replica.term(), replica.revision(), voters, false, addresses.get(0));
  }

  @Override
  public String describeAbsence() {
    for (PresentNode peer : context.peers().present()) {
      if (!hasSameList(peer)) {
        return "one coordinator lists "
            + addresses
            + " and another "
            + peer.presence().listed()
            + "; give all the same GRADWIRE_COORDINATOR";
      }
    }
    List<HostPort> missing = missing();
    return missing.isEmpty()
        ? "the coordinators are about to elect a leader"
        : "the coordinators have no leader, and wait for "
            + missing
            + "; start all of them, each with the same GRADWIRE_COORDINATOR";
  }
}
