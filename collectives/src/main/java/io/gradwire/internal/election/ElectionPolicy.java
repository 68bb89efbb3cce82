package io.gradwire.internal.election;

import io.gradwire.internal.membership.Coordinator;
import io.gradwire.internal.membership.ElectionResult;
import io.gradwire.internal.membership.NodeContact;
import io.gradwire.internal.membership.ViewStore;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** What differs between nodes that are a job's workers and nodes that are separate coordinators. */
interface ElectionPolicy {
  /** What a node should do about its journal. */
  enum JournalAction {
    NONE,
    /** Begin a new journal, with this node as its only voter. */
    FOUND,
    /** Give up its place, which is as safe as a crash. */
    ABANDON
  }

  /** Keeps the links open by which nodes find each other, and decides. */
  JournalAction tick(@Nullable JournalReplica replica, @Nullable Coordinator coordinator);

  /** How others reach this node, if it founds a journal. */
  NodeContact ownContact();

  /** Whether this node may take a place in a journal, given the one that it has. */
  boolean acceptsInvitation(long journal, @Nullable JournalReplica replica);

  Coordinator createCoordinator(ViewStore store);

  /** The nodes that could become voters, the best first. */
  List<NodeContact> candidates(Coordinator coordinator);

  /**
   * What the leader of this replica announces, or {@link ElectionResult#NONE} if it is too early.
   */
  ElectionResult result(JournalReplica replica, List<NodeContact> voters);

  /** Explains why a node with no journal knows of no coordinator. */
  String describeAbsence();
}
