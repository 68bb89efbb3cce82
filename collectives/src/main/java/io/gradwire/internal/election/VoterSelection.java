package io.gradwire.internal.election;

import io.gradwire.internal.membership.NodeContact;
import io.gradwire.transport.internal.trust.PeerRole;
import io.microraft.MembershipChangeMode;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The leader's choice of voters, which it approaches by one change at a time. It keeps an odd
 * number of them, up to five. An even number would survive no more losses than one fewer, and two
 * voters would survive none, while a single voter survives the loss of all other nodes.
 */
public final class VoterSelection {
  private static final int MAX_VOTERS = 5;

  /** MicroRaft's limit. */
  private static final int MAX_LEARNERS = 2;

  private static final int MAX_PAUSE_HEARTBEATS = 300;

  private final NodeContext context;
  private final JournalReplica replica;

  /** A node that has failed as a learner is not invited for a while, which doubles each time. */
  private record Pause(long untilNs, long lengthNs) {}

  private final Map<Long, Pause> pauses = new HashMap<>();

  private @Nullable Voter beingRemoved;

  /** When the latest probe of the members was sent, and its index once it has been committed. */
  private long probedNs = Long.MIN_VALUE / 2;

  private long probeIndex = Long.MAX_VALUE;

  VoterSelection(NodeContext context, JournalReplica replica) {
    this.context = context;
    this.replica = replica;
  }

  /** How many of so many nodes should vote. */
  public static int votersAmong(int nodes) {
    return Math.min(MAX_VOTERS, nodes - (1 - nodes % 2));
  }

  /**
   * Starts the next change, if one is needed. Returns the voter that should lead in place of this
   * one, if this one is retiring and there is such a voter.
   *
   * @param nodes the nodes that could be voters, the best first
   */
  @Nullable Voter advance(List<NodeContact> nodes, boolean retiring) {
    if (replica.isChangingMembers()) {
      return null;
    }
    List<Voter> members = replica.members();
    if (beingRemoved != null && !members.contains(beingRemoved)) {
      tellRemoved(beingRemoved);
    }
    beingRemoved = null;

    pauses.keySet().removeIf(node -> nodes.stream().noneMatch(each -> each.node() == node));
    List<Voter> others = members.stream().filter(member -> !member.equals(replica.self)).toList();
    for (Voter member : others) {
      // A voter that is only slow is given as long as before an eviction.
      boolean votes = replica.voters().contains(member);
      ElectionTiming timing = context.timing();
      if (!replica.isReachable(member)
          || replica.isSilentFor(member, votes ? 2 * timing.silenceNs() : 2 * timing.electionNs())
          || context.peers().isRetiring(member.node())) {
        if (!votes) {
          pause(member.node());
        }
        remove(member);
        return null;
      }
    }
    List<Voter> voters = others.stream().filter(replica.voters()::contains).toList();
    if (retiring && !voters.isEmpty()) {
      return voters.stream().filter(replica::hasCaughtUp).findFirst().orElse(null);
    }
    List<NodeContact> candidates =
        nodes.stream()
            .filter(node -> members.stream().noneMatch(member -> member.node() == node.node()))
            .filter(node -> !isPaused(node.node()))
            .filter(node -> context.environment().trust().allows(node.key(), PeerRole.COORDINATOR))
            .toList();
    resize(
        voters,
        others.stream().filter(member -> !voters.contains(member)).toList(),
        candidates,
        retiring ? 0 : 1);
    return null;
  }

  /** {@code own} is 1 if this node remains a voter, and the lists leave it out. */
  private void resize(
      List<Voter> voters, List<Voter> learners, List<NodeContact> candidates, int own) {
    int count = own + voters.size();
    int wanted = votersAmong(count + learners.size() + candidates.size());
    List<Voter> caughtUp = learners.stream().filter(replica::hasCaughtUp).toList();
    if (count >= wanted) {
      List<Voter> surplus = !learners.isEmpty() || count == wanted ? learners : voters;
      if (!surplus.isEmpty()) {
        remove(surplus.get(surplus.size() - 1));
      }
    } else if (caughtUp.size() > count % 2) {
      // From an odd number, two are promoted in quick succession.
      promote(caughtUp.get(0));
    } else if (learners.size() < Math.min(MAX_LEARNERS, wanted - count)) {
      replica.addLearner(candidates.get(0));
    }
  }

  private void pause(long node) {
    Pause last = pauses.get(node);
    long heartbeatNs = context.timing().heartbeatNs();
    long lengthNs =
        last == null
            ? heartbeatNs
            : Math.min(2 * last.lengthNs, MAX_PAUSE_HEARTBEATS * heartbeatNs);
    pauses.put(node, new Pause(context.nowNs() + lengthNs, lengthNs));
  }

  private boolean isPaused(long node) {
    Pause pause = pauses.get(node);
    return pause != null && context.nowNs() < pause.untilNs;
  }

  private void promote(Voter learner) {
    if (wouldHaveMajority(Stream.concat(replica.voters().stream(), Stream.of(learner)).toList())) {
      replica.changeMembers(learner, MembershipChangeMode.ADD_OR_PROMOTE_TO_FOLLOWER);
    }
  }

  private void remove(Voter member) {
    List<Voter> others = replica.voters().stream().filter(voter -> !voter.equals(member)).toList();
    if (others.size() == replica.voters().size() || wouldHaveMajority(others)) {
      beingRemoved = member;
      replica.changeMembers(member, MembershipChangeMode.REMOVE_MEMBER);
    }
  }

  /**
   * A change of the voters counts at once, and cannot be taken back. So it waits until most of the
   * new voters have answered a recent probe. Otherwise a voter that had frozen unnoticed could
   * leave the new ones without a majority, where the old ones had one.
   */
  private boolean wouldHaveMajority(List<Voter> next) {
    if (context.nowNs() - probedNs > 2 * context.timing().heartbeatNs()) {
      long sentNs = context.nowNs();
      probedNs = sentNs;
      probeIndex = Long.MAX_VALUE;
      replica.probe(index -> probeIndex = probedNs == sentNs ? index : probeIndex);
    }
    return 2 * next.stream().filter(voter -> replica.hasEntry(voter, probeIndex)).count()
        > next.size();
  }

  /**
   * Whether a place has been removed for good. One that a later leader has added is unknown here,
   * but not removed.
   */
  boolean isRemoved(Voter voter) {
    return !replica.isChangingMembers()
        && !replica.members().contains(voter)
        && voter.addedInTerm() <= replica.term();
  }

  void tellRemoved(Voter voter) {
    context.links().send(voter.contact(), new NodeMessage.Removed(replica.journalId, voter));
  }
}
