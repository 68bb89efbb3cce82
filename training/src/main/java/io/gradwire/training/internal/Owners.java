package io.gradwire.training.internal;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.call.SingleCall;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Member;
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

/** The fixed set of members among which a model is sharded, and the collective calls among them. A round with any other members ends the sharding permanently, even in an elastic group. */
final class Owners {
  private final Member group;
  private final String name;
  private final List<Integer> ranks;

  /** Maps a rank in this group to its rank in the world, for error messages. */
  private final IntUnaryOperator inWorld;

  /** The first failure, shared between this group and its site sub-group. */
  private final AtomicReference<@Nullable GradwireException> failure;

  /** A range of a part. */
  record Range(long offset, long length) {
    /** The range that {@link Tensor#split} gives to one of {@code count} owners. */
    static Range of(long length, int count, int index) {
      long least = length / count;
      long longer = length % count;
      return new Range(index * least + Math.min(index, longer), least + (index < longer ? 1 : 0));
    }

    long end() {
      return offset + length;
    }

    Tensor in(Tensor whole) {
      return whole.slice(offset, length);
    }
  }

  /** Shards among the group's current members. */
  Owners(Member group, String name) {
    this(group, name, group.view().members(), rank -> rank, new AtomicReference<>());
  }

  private Owners(
      Member group,
      String name,
      List<Integer> ranks,
      IntUnaryOperator inWorld,
      AtomicReference<@Nullable GradwireException> failure) {
    this.group = group;
    this.name = name;
    this.ranks = ranks;
    this.inWorld = inWorld;
    this.failure = failure;
  }

  /** Opens a sub-group of some of these members. The caller closes it. */
  Owners subgroup(List<Integer> some) {
    String title =
        String.format(
            Locale.ROOT,
            "shards.%s.%d",
            HexFormat.of().formatHex(Digests.sha256(name), 0, 8),
            some.get(0));
    return new Owners(
        guard(() -> group.group(title, some)),
        name,
        IntStream.range(0, some.size()).boxed().toList(),
        some::get,
        failure);
  }

  Member group() {
    return group;
  }

  String title() {
    return "sharded \"" + name + "\"";
  }

  List<Integer> ranks() {
    return ranks;
  }

  /** This worker's range of a tensor of the given length. */
  Range own(long length) {
    return Range.of(length, ranks.size(), ranks.indexOf(group.rank()));
  }

  /** For each of the group's ranks, its range of each tensor. */
  List<List<Tensor>> ranges(List<Tensor> wholes) {
    List<List<Tensor>> byRank = new ArrayList<>(Collections.nCopies(group.size(), List.of()));
    for (int index = 0; index < ranks.size(); index++) {
      List<Tensor> ranges = new ArrayList<>();
      for (Tensor whole : wholes) {
        ranges.add(Range.of(whole.length(), ranks.size(), index).in(whole));
      }
      byRank.set(ranks.get(index), ranges);
    }
    return byRank;
  }

  /** Like {@link #ranges}, with each rank's ranges concatenated. */
  List<Tensor> split(List<Tensor> wholes) {
    return ranges(wholes).stream().map(Tensor::concat).toList();
  }

  boolean hasFailed() {
    return failure.get() != null;
  }

  void requireWhole() {
    GradwireException first = failure.get();
    if (first != null) {
      throw first instanceof MismatchException
          ? new MismatchException(String.valueOf(first.getMessage()))
          : new GroupLostException(String.valueOf(first.getMessage()));
    }
  }

  /** Runs group calls after the pending asynchronous ones, and records a loss or a mismatch. An evicted worker fails instead of rejoining. */
  <T> T guard(Supplier<T> calls) {
    try {
      return group
          .asMember(
              () -> {
                requireWhole();
                return calls.get();
              })
          .orElseThrow(
              () ->
                  lose(
                      "rank "
                          + inWorld.applyAsInt(group.rank())
                          + " is new to the running group, or was evicted"));
    } catch (GroupLostException e) {
      throw hasFailed() ? e : lose(String.valueOf(e.getMessage()));
    } catch (MismatchException e) {
      failure.compareAndSet(null, e);
      throw e;
    }
  }

  /** Waits for the group's asynchronous calls. */
  void await() {
    guard(() -> true);
  }

  /** Runs a collective call, and fails unless exactly the shard owners took part. */
  Round make(SingleCall call, UnaryOperator<Call> facts) {
    return guard(
        () -> {
          Round round = group.make(call.agreeing(facts));
          if (!round.joined().isEmpty()) {
            throw lose("ranks " + named(round.joined().stream()) + " have joined without shards");
          }
          require(
              Stream.concat(round.contributors().stream(), round.leftOut().keySet().stream())
                  .toList());
          return round;
        });
  }

  /** All-gathers a message from each shard owner, by rank. */
  SortedMap<Integer, byte[]> gather(Call call, byte[] note) {
    return guard(
        () -> {
          SortedMap<Integer, byte[]> notes = group.gather(call, note);
          require(notes.keySet());
          return notes;
        });
  }

  /** Fails unless these ranks are exactly the shard owners. */
  void require(Collection<Integer> present) {
    if (!present.containsAll(ranks)) {
      throw lose(
          "the group has gone on without ranks "
              + named(ranks.stream().filter(rank -> !present.contains(rank))));
    }
    if (present.size() > ranks.size()) {
      throw lose(
          "ranks "
              + named(present.stream().filter(rank -> !ranks.contains(rank)))
              + " have joined without shards");
    }
  }

  private List<Integer> named(Stream<Integer> some) {
    return some.map(inWorld::applyAsInt).toList();
  }

  private GroupLostException lose(String cause) {
    GroupLostException lost =
        new GroupLostException(
            title()
                + ": "
                + cause
                + "; a shard cannot be rebuilt, so start all workers again, any number of them, and"
                + " resume from a checkpoint");
    failure.compareAndSet(null, lost);
    return lost;
  }
}
