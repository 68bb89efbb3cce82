package io.gradwire.internal.group;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.Terms;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.watch.Audience;
import io.gradwire.internal.watch.Watch;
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

/** One node in the tree of a worker's groups. It opens the sub-groups of one {@link Member}, and closes or leaves them before that member. Any thread may use it. */
final class Family {
  /** How many closed groups are remembered, so that reopening a name makes a new group. */
  private static final int MAX_CLOSED = 4096;

  final Watch watch;

  private final Terms terms;
  private final @Nullable Family parent;
  private final Map<String, Family> children = new LinkedHashMap<>();

  /** The incarnation with which each group was closed cleanly, by path, oldest first. */
  private final Map<String, Long> closed = new LinkedHashMap<>();

  /** Completes with this node's communicator once it has joined, or with null if joining failed. */
  private final CompletableFuture<@Nullable Member> joined = new CompletableFuture<>();

  private @Nullable Driver driver;
  private @Nullable String end;

  /** Creates the root, which stands for the world. */
  Family(Settings settings, Audience audience) {
    this(new Terms(settings.size(), settings.minMembers()), null, new Watch(audience));
  }

  private Family(Terms terms, @Nullable Family parent, Watch watch) {
    this.watch = watch;
    this.terms = terms;
    this.parent = parent;
  }

  /** Returns the prefix that names this group in messages. Empty for the world. */
  String heading() {
    return terms.heading();
  }

  /** Registers the runner that waits for the group to form, so that closing the parent can cancel the wait. */
  synchronized void joinsWith(Driver joining) {
    driver = joining;
    if (end != null) {
      joining.cancel(end);
    }
  }

  /** Forms or joins a sub-group of {@code owner}, which is this node's communicator. */
  Member open(Member owner, Station station, String name, List<Integer> ranks) {
    Terms wanted = terms.subgroup(requireNonNull(name, "name"), requireNonNull(ranks, "ranks"));
    int rank = wanted.ranks().indexOf(owner.rank());
    if (rank < 0) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%sthis worker is rank %d, which is not listed; only a group's own ranks open it",
              wanted.heading(),
              owner.rank()));
    }
    Family child = new Family(wanted, this, watch.within(wanted.group(), wanted.ranks()));
    long predecessor = adopt(child);
    Member member = null;
    try {
      member =
          Member.join(
              owner.settings().within(rank, wanted.size(), wanted.minMembers()),
              () -> station.branch(wanted, predecessor),
              child);
      return member;
    } finally {
      if (member == null) {
        child.closed(0);
      }
      child.joined.complete(member);
    }
  }

  private synchronized long adopt(Family child) {
    if (end != null) {
      throw new IllegalStateException(heading() + end);
    }
    if (children.putIfAbsent(child.terms.group(), child) != null) {
      throw new IllegalStateException(
          child.heading() + "this worker has a group of that name open; close it, or use another");
    }
    return closed.getOrDefault(child.terms.group(), 0L);
  }

  /**
   * Frees this group's name.
   * @param incarnation the incarnation that closed cleanly, or 0 if reopening the name should rejoin the same group
   */
  void closed(long incarnation) {
    if (parent != null) {
      parent.forget(this, incarnation);
    }
  }

  private synchronized void forget(Family child, long incarnation) {
    String path = child.terms.group();
    if (children.remove(path, child) && incarnation != 0) {
      closed.remove(path);
      closed.put(path, incarnation);
      if (closed.size() > MAX_CLOSED) {
        closed.remove(closed.keySet().iterator().next());
      }
    }
  }

  /** Refuses new sub-groups, cancels those that are forming, and returns the rest, newest first. */
  private List<Member> disband(String reason) {
    List<Family> all;
    synchronized (this) {
      end = end == null ? reason : end;
      all = new ArrayList<>(children.values());
    }
    Collections.reverse(all);
    all.forEach(Family::stopJoining);
    return all.stream().map(child -> child.joined.join()).filter(Objects::nonNull).toList();
  }

  private synchronized void stopJoining() {
    if (!joined.isDone()) {
      end = "its parent was closed or left";
      if (driver != null) {
        driver.cancel(end);
      }
    }
  }

  /** Leaves every sub-group, then calls {@code own} with the remaining time. Returns whether all the groups can continue with nothing lost. */
  boolean leave(Duration deadline, Predicate<Duration> own) {
    long startNs = System.nanoTime();
    Supplier<Duration> rest =
        () ->
            Collections.max(
                List.of(Duration.ZERO, deadline.minusNanos(System.nanoTime() - startNs)));
    boolean lossless = true;
    for (Member child : disband("this worker has left the group")) {
      boolean matters = child.isIntact() && child.size() > 1;
      lossless &= child.leave(rest.get()) || !matters;
    }
    return own.test(rest.get()) && lossless;
  }

  /** Closes every sub-group and then runs {@code own}, even if some of these fail. Throws the first failure. */
  void close(Runnable own) {
    List<Runnable> steps = new ArrayList<>();
    disband("the communicator is closed").forEach(child -> steps.add(child::close));
    steps.add(own);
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
