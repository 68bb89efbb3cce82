package io.gradwire.training.internal.data;

import io.gradwire.internal.call.TrainedSampleCounter.RoundCounts;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Collection;
import java.util.Map;
import java.util.Set;
import java.util.SortedMap;
import java.util.TreeMap;

/**
 * The samples that a group has yet to train on in an epoch, and who trains on which. Immutable. All
 * members apply the same rounds to it, so they agree on it without a message.
 *
 * <p>Each sample is in the pool or in one member's queue until a round reports it as trained. After
 * a round, the queues of lost members go back to the pool, and the others are refilled from it. A
 * refill only appends, so a member may train on the rest of its queue while a round runs.
 *
 * <pre>
 * | size i64 | batch size i32 | seed i64 | batches per round i32 | rounds ahead i32 | epoch i64 |
 * | pool | list of (rank i32, share f64, queue) |     a queue is a list of (from i64, to i64)
 * </pre>
 */
public final class SampleSchedule {
  private static final int FIXED_BYTES = 3 * Long.BYTES + 4 * Integer.BYTES;

  private record Member(double share, SampleQueue queue) {}

  private static final Member NEW_MEMBER = new Member(1, SampleQueue.EMPTY);

  private final SamplePlan plan;
  private final long epoch;
  private final SampleQueue pool;
  private final SortedMap<Integer, Member> members;

  private SampleSchedule(
      SamplePlan plan, long epoch, SampleQueue pool, SortedMap<Integer, Member> members) {
    this.plan = plan;
    this.epoch = epoch;
    this.pool = pool;
    this.members = members;
  }

  /** The start of an epoch, with no members yet. */
  public static SampleSchedule start(SamplePlan plan, long epoch) {
    return new SampleSchedule(plan, epoch, SampleQueue.all(plan.size()), new TreeMap<>());
  }

  public SamplePlan plan() {
    return plan;
  }

  public long epoch() {
    return epoch;
  }

  /** The samples of this epoch that no round has reported as trained. */
  public long remaining() {
    return pool.size() + members.values().stream().mapToLong(each -> each.queue.size()).sum();
  }

  /** Up to one batch of sample indexes from a member's queue, after its first {@code skipped}. */
  public long[] batch(int rank, long skipped) {
    Member member = members.getOrDefault(rank, NEW_MEMBER);
    SeededPermutation order = new SeededPermutation(plan.size(), plan.seed(), epoch);
    return member
        .queue
        .slice(skipped, plan.batchSize(member.share))
        .positions()
        .map(order::at)
        .toArray();
  }

  long queued(int rank) {
    return members.getOrDefault(rank, NEW_MEMBER).queue.size();
  }

  /** How many samples a member reports if it trains on all its batches for the next round. */
  int samplesInNextRound(int rank) {
    Member member = members.getOrDefault(rank, NEW_MEMBER);
    return (int) Math.min(member.queue.size(), plan.samplesPerRound(member.share));
  }

  /**
   * Applies a round. While the group is paused no queue is refilled, so that the others soon run
   * out of batches and follow the member that waits.
   */
  public SampleSchedule after(RoundCounts counts) {
    SampleQueue returned = SampleQueue.EMPTY;
    for (Map.Entry<Integer, Member> each : members.entrySet()) {
      // Invariant: a lost member's unsent samples go to the others.
      if (!counts.trained().containsKey(each.getKey()) || counts.joined().contains(each.getKey())) {
        returned = returned.append(each.getValue().queue);
      }
    }
    SortedMap<Integer, Member> next = new TreeMap<>();
    counts
        .trained()
        .forEach(
            (rank, trained) -> {
              Member before =
                  counts.joined().contains(rank)
                      ? NEW_MEMBER
                      : members.getOrDefault(rank, NEW_MEMBER);
              next.put(rank, new Member(before.share, before.queue.skip(trained)));
            });
    SampleQueue rest = returned.append(pool);
    return counts.paused()
        ? new SampleSchedule(plan, epoch, rest, next)
        : refill(epoch, rest, next);
  }

  /** The schedule for these members, of which none has trained since this one. */
  public SampleSchedule withMembers(Collection<Integer> ranks) {
    SortedMap<Integer, Integer> nothing = new TreeMap<>();
    ranks.forEach(rank -> nothing.put(rank, 0));
    return after(new RoundCounts(nothing, Set.of(), false));
  }

  /**
   * Scales the batches of the given members from the next refill on. A member's share is 1 when it
   * joins. All members must apply the same shares between the same two rounds.
   */
  public SampleSchedule withShares(Map<Integer, Double> shares) {
    if (!shares.values().stream().allMatch(SampleSchedule::isValidShare)) {
      throw new IllegalArgumentException("the shares are " + shares + "; all must be above 0");
    }
    SortedMap<Integer, Member> next = new TreeMap<>(members);
    next.replaceAll((rank, old) -> new Member(shares.getOrDefault(rank, old.share), old.queue));
    return new SampleSchedule(plan, epoch, pool, next);
  }

  private static boolean isValidShare(double share) {
    return share > 0 && Double.isFinite(share);
  }

  /** The same remaining samples under a plan with the same order, with no members yet. */
  SampleSchedule withPlan(SamplePlan other) {
    return new SampleSchedule(other, epoch, withMembers(Set.of()).pool, new TreeMap<>());
  }

  /** The start of another epoch, with the same members. */
  public SampleSchedule startEpoch(long number) {
    SortedMap<Integer, Member> next = new TreeMap<>(members);
    next.replaceAll((rank, old) -> new Member(old.share, SampleQueue.EMPTY));
    return refill(number, SampleQueue.all(plan.size()), next);
  }

  /**
   * Fills the queues for one round, and then for the next. A pool that is too small is divided in
   * proportion to what the queues lack, so that the members end an epoch together.
   */
  private SampleSchedule refill(long number, SampleQueue from, SortedMap<Integer, Member> queues) {
    SampleQueue rest = from;
    for (int rounds = 1; rounds <= plan.roundsAhead(); rounds++) {
      long totalLack = 0;
      for (Member member : queues.values()) {
        totalLack += lack(member, rounds);
      }
      long available = Math.min(totalLack, rest.size());
      long lackSoFar = 0;
      long given = 0;
      for (Map.Entry<Integer, Member> each : queues.entrySet()) {
        Member member = each.getValue();
        lackSoFar += lack(member, rounds);
        long end =
            available == totalLack
                ? lackSoFar
                : (long) Math.ceil(available * ((double) lackSoFar / totalLack));
        each.setValue(
            new Member(member.share, member.queue.append(rest.slice(given, end - given))));
        given = end;
      }
      rest = rest.skip(given);
    }
    return new SampleSchedule(plan, number, rest, queues);
  }

  private long lack(Member member, int rounds) {
    return Math.max(0, rounds * plan.samplesPerRound(member.share) - member.queue.size());
  }

  public byte[] encode() {
    int bytes = FIXED_BYTES + pool.encodedBytes();
    for (Member member : members.values()) {
      bytes += Integer.BYTES + Double.BYTES + member.queue.encodedBytes();
    }
    ByteBuffer out = ByteBuffer.allocate(bytes).order(ByteOrder.LITTLE_ENDIAN);
    out.putLong(plan.size()).putInt(plan.batchSize()).putLong(plan.seed());
    out.putInt(plan.batchesPerRound()).putInt(plan.roundsAhead()).putLong(epoch);
    pool.write(out);
    out.putInt(members.size());
    members.forEach((rank, member) -> member.queue.write(out.putInt(rank).putDouble(member.share)));
    return out.array();
  }

  /** Throws a {@link MalformedMessageException} unless {@link #encode} can have made the bytes. */
  public static SampleSchedule decode(WireReader in) {
    try {
      SamplePlan plan =
          new SamplePlan(in.readLong(), in.readInt(), in.readLong(), in.readInt(), in.readInt());
      long epoch = in.readLong();
      SampleQueue pool = SampleQueue.read(in, plan.size());
      SortedMap<Integer, Member> members = new TreeMap<>();
      Map<Integer, Double> shares = new TreeMap<>();
      for (int left = in.readInt(); left > 0; left--) {
        int rank = in.readInt();
        shares.put(rank, Double.longBitsToDouble(in.readLong()));
        members.put(rank, new Member(1, SampleQueue.read(in, plan.size())));
      }
      return new SampleSchedule(plan, epoch, pool, members).withShares(shares);
    } catch (IllegalArgumentException e) {
      throw new MalformedMessageException("sent an impossible position in the data");
    }
  }
}
