package io.gradwire.training.internal.shard;

import static java.util.Objects.requireNonNull;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.tensor.ElementRange;
import io.gradwire.internal.call.CollectiveOp;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.training.internal.agreement.CommunicatorReplicaGroup;
import io.gradwire.training.internal.agreement.TensorDigests;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.HexFormat;
import java.util.List;
import java.util.Locale;
import java.util.SortedMap;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.IntUnaryOperator;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The members among which a model is sharded, and the collective calls among them. After a round
 * with any other members every call fails, unless {@link ShardLossRecovery} drops the lost ones.
 */
final class ShardGroup extends CommunicatorReplicaGroup {

  private final String name;
  private volatile List<Integer> ranks;

  /** Maps a rank in this group to its rank in the world, for error messages. */
  private final IntUnaryOperator toWorldRank;

  /** The first failure. A site's sub-group shares it, unless the group is elastic. */
  private final AtomicReference<@Nullable GradwireException> failure;

  /** The owners that are left, if the failure is that the group has gone on without the others. */
  private volatile @Nullable List<Integer> survivors;

  /** Shards among the group's current members. */
  ShardGroup(GroupCommunicator group, String name) {
    this(group, name, group.view().members(), rank -> rank, new AtomicReference<>());
  }

  private ShardGroup(
      GroupCommunicator group,
      String name,
      List<Integer> ranks,
      IntUnaryOperator toWorldRank,
      AtomicReference<@Nullable GradwireException> failure) {
    super(group);
    this.name = name;
    this.ranks = ranks;
    this.toWorldRank = toWorldRank;
    this.failure = failure;
  }

  /**
   * Opens a sub-group of some of these members. The caller closes it. In an elastic group its
   * failure must not stop this group's calls, since every member has to find a loss in the same
   * one.
   */
  ShardGroup subgroup(List<Integer> subset) {
    String title =
        String.format(
            Locale.ROOT,
            "shards.%s.%d.of%d",
            HexFormat.of().formatHex(TensorDigests.sha256(name), 0, 8),
            subset.get(0),
            ranks.size());
    return new ShardGroup(
        guard(() -> communicator().group(title, subset)),
        name,
        IntStream.range(0, subset.size()).boxed().toList(),
        subset::get,
        communicator().settings().isElastic() ? new AtomicReference<>() : failure);
  }

  String title() {
    return "sharded \"" + name + "\"";
  }

  List<Integer> ranks() {
    return ranks;
  }

  /** This worker's place among the owners. */
  int ownIndex() {
    return ranks.indexOf(rank());
  }

  /** This worker's range of a tensor of the given length. */
  ElementRange ownRange(long length) {
    return ElementRange.evenShare(length, ranks.size(), ownIndex());
  }

  /** For each of the group's ranks, its range of each tensor. */
  List<List<Tensor>> ranges(List<Tensor> fullTensors) {
    List<List<Tensor>> byRank =
        new ArrayList<>(Collections.nCopies(communicator().size(), List.of()));
    for (int index = 0; index < ranks.size(); index++) {
      List<Tensor> ranges = new ArrayList<>();
      for (Tensor fullTensor : fullTensors) {
        ranges.add(ElementRange.evenShare(fullTensor.length(), ranks.size(), index).in(fullTensor));
      }
      byRank.set(ranks.get(index), ranges);
    }
    return byRank;
  }

  /** Like {@link #ranges}, with each rank's ranges concatenated. */
  List<Tensor> split(List<Tensor> fullTensors) {
    return ranges(fullTensors).stream().map(Tensor::concat).toList();
  }

  boolean hasFailed() {
    return failure.get() != null;
  }

  boolean hasLostOwners() {
    return survivors != null;
  }

  /** Makes the survivors the owners. Their shards must then be allocated and filled again. */
  void dropLostOwners() {
    ranks = requireNonNull(survivors);
    survivors = null;
    failure.set(null);
  }

  /** Ends the sharding for good, and returns the error to throw. */
  GroupLostException fail(String reason) {
    GroupLostException lost = new GroupLostException(title() + ": " + reason);
    failure.compareAndSet(null, lost);
    return lost;
  }

  void requireIntact() {
    GradwireException first = failure.get();
    if (first != null) {
      throw first instanceof MismatchException
          ? new MismatchException(String.valueOf(first.getMessage()))
          : new GroupLostException(String.valueOf(first.getMessage()));
    }
  }

  /**
   * Runs group calls after the pending asynchronous ones, and records a loss or a mismatch. An
   * evicted worker fails instead of rejoining.
   */
  <T> T guard(Supplier<T> calls) {
    try {
      return communicator()
          .callIfMember(
              () -> {
                requireIntact();
                return calls.get();
              })
          .orElseThrow(
              () ->
                  markLost(
                      "rank "
                          + toWorldRank.applyAsInt(rank())
                          + " is new to the running group, or was evicted"));
    } catch (GroupLostException e) {
      throw hasFailed() ? e : markLost(String.valueOf(e.getMessage()));
    } catch (MismatchException e) {
      failure.compareAndSet(null, e);
      throw e;
    }
  }

  void runGuarded(Runnable calls) {
    guard(
        () -> {
          calls.run();
          return true;
        });
  }

  /** Waits for the group's asynchronous calls. */
  void await() {
    runGuarded(() -> {});
  }

  /** Runs a collective call, and fails unless exactly the shard owners took part. */
  Round run(CollectiveOp call, UnaryOperator<CallSignature> facts) {
    return guard(
        () -> {
          Round round = communicator().call(call.withExtraFacts(facts));
          if (!round.joined().isEmpty()) {
            throw markLost(
                "ranks " + toWorldRanks(round.joined().stream()) + " have joined without shards");
          }
          requireSameMembers(
              Stream.concat(round.contributors().stream(), round.leftOut().keySet().stream())
                  .toList());
          return round;
        });
  }

  /** Fails unless exactly the shard owners took part. */
  @Override
  public SortedMap<Integer, byte[]> gather(CallSignature call, byte[] message) {
    return guard(
        () -> {
          SortedMap<Integer, byte[]> messages = communicator().gather(call, message);
          requireSameMembers(messages.keySet());
          return messages;
        });
  }

  /** Fails unless these ranks are exactly the shard owners. */
  private void requireSameMembers(Collection<Integer> present) {
    if (!present.containsAll(ranks)) {
      survivors = ranks.containsAll(present) ? present.stream().sorted().toList() : null;
      throw markLost(
          "the group has gone on without ranks "
              + toWorldRanks(ranks.stream().filter(rank -> !present.contains(rank))));
    }
    if (present.size() > ranks.size()) {
      throw markLost(
          "ranks "
              + toWorldRanks(present.stream().filter(rank -> !ranks.contains(rank)))
              + " have joined without shards");
    }
  }

  private List<Integer> toWorldRanks(Stream<Integer> subset) {
    return subset.map(toWorldRank::applyAsInt).toList();
  }

  private GroupLostException markLost(String cause) {
    return fail(
        cause
            + "; a shard cannot be rebuilt, so start all workers again, any number of them, and"
            + " resume from a checkpoint (with GRADWIRE_MIN_MEMBERS, those that are left do so by"
            + " themselves once the job has saved one)");
  }
}
