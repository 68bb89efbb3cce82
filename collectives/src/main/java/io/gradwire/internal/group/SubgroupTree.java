package io.gradwire.internal.group;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.AgreedGroupSettings;
import io.gradwire.internal.protocol.ExpectedJoiners;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.telemetry.GroupTelemetry;
import io.gradwire.internal.telemetry.TelemetryDispatcher;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.function.Predicate;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * One node in the tree of a worker's groups. It opens the sub-groups of one {@link
 * GroupCommunicator}, and closes or leaves them before that member. Any thread may use it.
 */
final class SubgroupTree {
  /** How many closed groups are remembered, so that reopening a name makes a new group. */
  private static final int MAX_CLOSED = 4096;

  final GroupTelemetry telemetry;

  private final AgreedGroupSettings groupConfig;
  private final @Nullable SubgroupTree parent;
  private final Map<String, SubgroupTree> children = new LinkedHashMap<>();

  /** The incarnation with which each group was closed cleanly, by path, oldest first. */
  private final Map<String, Long> closedIncarnations = new LinkedHashMap<>();

  /** Completes with this node's communicator once it has joined, or with null if joining failed. */
  private final CompletableFuture<@Nullable GroupCommunicator> joined = new CompletableFuture<>();

  private @Nullable ProtocolRunner runner;
  private @Nullable String closeReason;

  /** Creates the root, which stands for the world. */
  SubgroupTree(WorkerSettings settings, TelemetryDispatcher observers) {
    this(
        new AgreedGroupSettings(settings.size(), settings.minMembers()),
        null,
        new GroupTelemetry(observers));
  }

  private SubgroupTree(
      AgreedGroupSettings groupConfig, @Nullable SubgroupTree parent, GroupTelemetry telemetry) {
    this.telemetry = telemetry;
    this.groupConfig = groupConfig;
    this.parent = parent;
  }

  /** Returns the prefix that names this group in messages. Empty for the world. */
  String errorPrefix() {
    return groupConfig.errorPrefix();
  }

  /**
   * Registers the runner that waits for the group to form, so that closing the parent can cancel
   * the wait.
   */
  synchronized void setJoiningRunner(ProtocolRunner joining) {
    runner = joining;
    if (closeReason != null) {
      joining.cancel(closeReason);
    }
  }

  /**
   * Forms or joins a sub-group of {@code owner}, which is this node's communicator. See {@link
   * GroupCommunicator#group(String, List, int)}.
   */
  GroupCommunicator open(
      GroupCommunicator owner, String name, List<Integer> ranks, int minMembers) {
    AgreedGroupSettings inherited =
        groupConfig.subgroup(requireNonNull(name, "name"), requireNonNull(ranks, "ranks"));
    AgreedGroupSettings childConfig =
        minMembers == 0 ? inherited : inherited.withMinMembers(minMembers);
    int rank = childConfig.ranks().indexOf(owner.rank());
    if (rank < 0) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%sthis worker is rank %d, which is not listed; only a group's own ranks open it",
              childConfig.errorPrefix(),
              owner.rank()));
    }
    SubgroupTree child =
        new SubgroupTree(
            childConfig, this, telemetry.forSubgroup(childConfig.path(), childConfig.ranks()));
    long predecessor = addChild(child);
    GroupCommunicator communicator = null;
    try {
      communicator =
          GroupCommunicator.join(
              owner.settings().forSubgroup(rank, childConfig.size(), childConfig.minMembers()),
              () -> owner.member().environment.forSubgroup(childConfig, predecessor),
              child,
              () -> {
                throw new IllegalStateException("a sub-group uses no parameter servers");
              },
              owner.workerContext());
      return communicator;
    } finally {
      if (communicator == null) {
        child.releaseName(0);
      }
      child.joined.complete(communicator);
    }
  }

  private synchronized long addChild(SubgroupTree child) {
    if (closeReason != null) {
      throw new IllegalStateException(errorPrefix() + closeReason);
    }
    if (children.putIfAbsent(child.groupConfig.path(), child) != null) {
      throw new IllegalStateException(
          child.errorPrefix()
              + "this worker has a group of that name open; close it, or use another");
    }
    return closedIncarnations.getOrDefault(child.groupConfig.path(), 0L);
  }

  /**
   * Frees this group's name.
   *
   * @param incarnation the incarnation that closed cleanly, or 0 if reopening the name should
   *     rejoin the same group
   */
  void releaseName(long incarnation) {
    if (parent != null) {
      parent.removeChild(this, incarnation);
    }
  }

  private synchronized void removeChild(SubgroupTree child, long incarnation) {
    String path = child.groupConfig.path();
    if (children.remove(path, child) && incarnation != 0) {
      closedIncarnations.remove(path);
      closedIncarnations.put(path, incarnation);
      if (closedIncarnations.size() > MAX_CLOSED) {
        closedIncarnations.remove(closedIncarnations.keySet().iterator().next());
      }
    }
  }

  /** Tells the open sub-groups which ranks have joined this group. See {@link ExpectedJoiners}. */
  synchronized void onJoined(List<Integer> ranks) {
    for (SubgroupTree child : children.values()) {
      GroupCommunicator communicator = child.joined.getNow(null);
      if (communicator != null) {
        communicator.member().protocol.expectedJoiners().onJoinedParent(ranks);
      }
    }
  }

  /** Refuses new sub-groups, cancels those that are forming, and returns the rest, newest first. */
  private List<GroupCommunicator> stopAndListChildren(String reason) {
    List<SubgroupTree> all;
    synchronized (this) {
      closeReason = closeReason == null ? reason : closeReason;
      all = new ArrayList<>(children.values());
    }
    Collections.reverse(all);
    all.forEach(SubgroupTree::stopJoining);
    return all.stream().map(child -> child.joined.join()).filter(Objects::nonNull).toList();
  }

  private synchronized void stopJoining() {
    if (!joined.isDone()) {
      closeReason = "its parent was closed or left";
      if (runner != null) {
        runner.cancel(closeReason);
      }
    }
  }

  /**
   * Leaves every sub-group, then calls {@code leaveSelf} with the remaining time. Returns whether
   * all the groups can continue with nothing lost.
   */
  boolean leave(Duration deadline, Predicate<Duration> leaveSelf) {
    long startNs = System.nanoTime();
    Supplier<Duration> remaining =
        () ->
            Collections.max(
                List.of(Duration.ZERO, deadline.minusNanos(System.nanoTime() - startNs)));
    boolean lossless = true;
    for (GroupCommunicator child : stopAndListChildren("this worker has left the group")) {
      boolean hasPeers = child.isIntact() && child.size() > 1;
      lossless &= child.leave(remaining.get()) || !hasPeers;
    }
    return leaveSelf.test(remaining.get()) && lossless;
  }

  /**
   * Closes every sub-group and then runs {@code closeSelf}, even if some of these fail. Throws the
   * first failure.
   */
  void close(Runnable closeSelf) {
    List<Runnable> steps = new ArrayList<>();
    stopAndListChildren("the communicator is closed").forEach(child -> steps.add(child::close));
    steps.add(closeSelf);
    RuntimeException failure = null;
    for (Runnable step : steps) {
      try {
        step.run();
      } catch (RuntimeException e) {
        if (failure == null) {
          failure = e;
        } else {
          failure.addSuppressed(e);
        }
      }
    }
    if (failure != null) {
      throw failure;
    }
  }
}
