package io.gradwire.training.internal.data;

import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.internal.call.TrainedSampleCounter;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.SignatureField;
import io.gradwire.internal.wire.WireReader;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.Set;
import java.util.SortedMap;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/**
 * One worker's position in the data: the group's {@link SampleSchedule}, and how much of its own
 * queue this worker has trained on. It does nothing until the program asks for data.
 *
 * <p>A round may finish on another thread while the training thread takes batches. Those come from
 * the schedule as of {@link #beginRound} or {@link #refresh}, so they never depend on timing.
 *
 * <pre>
 * | an epoch i64 | the step at which it began i64 | the schedule, if there is one |
 * </pre>
 *
 * <p>A join ticket begins with one more byte, which is 1 if the group trains by that schedule.
 */
public final class SampleTracker implements TrainedSampleCounter {
  private final int rank;

  /** All ranks if the members cannot change. Otherwise empty, and the next round names them. */
  private final List<Integer> fixedMembers;

  // The latest epoch whose beginning this worker has seen or been told of.
  private long knownEpoch;
  private long firstStepOfEpoch;

  /** What the program has asked for, which the ranks compare. */
  private @Nullable SamplePlan plan;

  /** A checkpoint's schedule, until the program asks for data. */
  private @Nullable SampleSchedule saved;

  private @Nullable SampleSchedule schedule;

  /**
   * The schedule that batches come from. It is null until a round has given this worker a queue.
   */
  private @Nullable SampleSchedule visible;

  private boolean keepsShard;
  private boolean awaitsRound;
  private boolean roundRunning;
  private boolean waitingForBatch;

  // Three consecutive parts at the front of this worker's visible queue.
  private int inRound;
  private int trained;
  private int handedOut;

  public SampleTracker(int rank, List<Integer> fixedMembers, long step, long epoch) {
    knownEpoch = epoch;
    this.rank = rank;
    this.fixedMembers = fixedMembers;
    firstStepOfEpoch = step;
  }

  /**
   * Starts to share a data set with the other members. It continues the epoch of a checkpoint that
   * has been loaded, or of the group that this worker has joined.
   */
  public synchronized void share(SamplePlan wanted, long epoch) {
    if (schedule != null) {
      requireSamePlan(wanted, schedule);
    } else {
      Optional<String> conflict = conflict(wanted, saved);
      if (conflict.isPresent()) {
        throw new IllegalArgumentException(conflict.get());
      }
      continueFrom(saved, wanted, epoch);
    }
    plan = wanted;
    saved = null;
  }

  /**
   * Starts to train on a {@link FixedShard}.
   *
   * @param compares whether the ranks compare the plan in each round
   */
  public synchronized void keepShards(SamplePlan wanted, boolean compares) {
    plan = compares ? wanted : null;
    keepsShard = true;
    saved = null;
  }

  private void continueFrom(@Nullable SampleSchedule from, SamplePlan wanted, long epoch) {
    SampleSchedule next;
    if (from == null || !from.plan().hasSameOrderAs(wanted)) {
      next = SampleSchedule.start(wanted, epoch);
    } else {
      next = from.plan().equals(wanted) ? from : from.withPlan(wanted);
    }
    replace(fixedMembers.isEmpty() ? next : next.withMembers(fixedMembers), fixedMembers.isEmpty());
  }

  private void replace(@Nullable SampleSchedule next, boolean needsRound) {
    schedule = next;
    awaitsRound = needsRound;
    visible = needsRound ? null : next;
    inRound = 0;
    trained = 0;
    handedOut = 0;
  }

  private static Optional<String> conflict(SamplePlan wanted, @Nullable SampleSchedule from) {
    if (from == null
        || from.plan().hasSameOrderAs(wanted)
        || from.remaining() == from.plan().size()) {
      return Optional.empty();
    }
    return Optional.of(
        String.format(
            Locale.ROOT,
            "the model is in the middle of an epoch over %s, but this worker has %s; keep the data"
                + " set's size and the seed until that epoch has ended",
            from.plan(),
            wanted));
  }

  private void requireSamePlan(SamplePlan wanted, @Nullable SampleSchedule group) {
    if (group == null || !group.plan().equals(wanted)) {
      throw new MismatchException(
          String.format(
              Locale.ROOT,
              "cannot join: rank %d trains on %s, but the group on %s; give every worker the same"
                  + " data set, batch size and seed",
              rank,
              wanted,
              group == null ? "shards of the workers' own" : group.plan()));
    }
  }

  /** Whether the members share a data set, so that a lost worker's samples go to the others. */
  public synchronized boolean isShared() {
    return schedule != null;
  }

  /** Whether a checkpoint must hold {@link #encode}. */
  public synchronized boolean hasPosition() {
    return keepsShard || hasSchedule();
  }

  /** Whether the last checkpoint that was loaded, or this run, has a schedule. */
  public synchronized boolean hasSchedule() {
    return schedule != null || saved != null;
  }

  public int rank() {
    return rank;
  }

  public synchronized long knownEpoch() {
    return knownEpoch;
  }

  /** The steps that the running epoch has had. A joiner may have missed its beginning. */
  public synchronized long stepsInEpoch(long step, long epoch, long stepsPerEpoch) {
    return Math.max(0, step - firstStepOfEpoch - (epoch - knownEpoch) * stepsPerEpoch);
  }

  /** Whether the rounds so far have covered the epoch. */
  public synchronized boolean isEpochTrained() {
    return schedule != null && schedule.remaining() == 0;
  }

  public synchronized void startEpoch(long epoch, long step) {
    knownEpoch = epoch;
    firstStepOfEpoch = step;
    saved = null;
    replace(schedule == null ? null : schedule.startEpoch(epoch), awaitsRound);
  }

  /** Whether this worker has a batch that it can train on without waiting for a round. */
  public synchronized boolean hasBatch() {
    return visible != null && visible.queued(rank) > (long) inRound + trained;
  }

  /** The first batch that this worker has not trained on, or none if it must wait for a round. */
  public synchronized long[] takeBatch() {
    long[] batch = visible == null ? new long[0] : visible.batch(rank, (long) inRound + trained);
    handedOut = batch.length;
    return batch;
  }

  /** Counts the batch that was taken last, once its gradient has been computed. */
  public synchronized void onBatchTrained() {
    trained += handedOut;
    handedOut = 0;
  }

  public synchronized boolean hasUnsentSamples() {
    return trained > 0;
  }

  /** Says whether this worker's rounds without a weight are for lack of a batch. */
  public synchronized void setWaitingForBatch(boolean waiting) {
    waitingForBatch = waiting;
  }

  /** Puts the samples trained so far into the next round. No round may be running. */
  public synchronized void beginRound() {
    refresh();
    inRound = trained;
    trained = 0;
    roundRunning = true;
  }

  /** Makes the last round's refill visible, if that round has finished. */
  public synchronized void refresh() {
    if (!roundRunning && !awaitsRound) {
      visible = schedule;
      inRound = 0;
    }
  }

  /**
   * Called when a round on the training thread has returned. A sharded step carries no counts, so
   * every member with a weight must have trained on all its batches for that step.
   */
  public synchronized void endRound(Round round) {
    if (roundRunning && schedule != null) {
      SampleSchedule before = schedule;
      SortedMap<Integer, Integer> counts = new TreeMap<>();
      round.contributors().forEach(each -> counts.put(each, before.samplesInNextRound(each)));
      round
          .leftOut()
          .forEach(
              (each, reason) ->
                  counts.put(
                      each,
                      reason == Round.Reason.NOT_FINITE ? before.samplesInNextRound(each) : 0));
      if (counts.getOrDefault(rank, 0) != inRound) {
        throw new IllegalStateException(
            "with assigned data, a sharded replica must make exactly one step from each round's"
                + " batches; do not sync between them or use truncated BPTT, or do not shard");
      }
      boolean anyWaits =
          counts.entrySet().stream()
              .anyMatch(each -> each.getValue() == 0 && before.queued(each.getKey()) > 0);
      boolean isStep = counts.values().stream().anyMatch(count -> count > 0);
      onRoundFinished(new RoundCounts(counts, Set.of(), anyWaits && isStep));
    }
    roundRunning = false;
    refresh();
  }

  @Override
  public synchronized int announce(boolean hasWeight) {
    return schedule != null && !hasWeight && !waitingForBatch ? WAITING : inRound;
  }

  @Override
  public synchronized void onRoundFinished(RoundCounts counts) {
    schedule = schedule == null ? null : schedule.after(counts);
    roundRunning = false;
    awaitsRound = false;
  }

  /** Adds the plan to what the ranks must agree on. */
  public synchronized CallSignature addPlan(CallSignature call) {
    SamplePlan current = schedule == null ? plan : schedule.plan();
    return current == null ? call : call.with(SignatureField.OPTION, "data", current.toString());
  }

  @Override
  public synchronized byte[] ticket() {
    byte[] position = encode();
    return ByteBuffer.allocate(1 + position.length)
        .put((byte) (isShared() ? 1 : 0))
        .put(position)
        .array();
  }

  @Override
  public synchronized void applyTicket(byte[] ticket) {
    WireReader in = WireReader.of(ticket);
    boolean shared = in.readBoolean();
    knownEpoch = in.readLong();
    firstStepOfEpoch = in.readLong();
    SampleSchedule position = readSchedule(in);
    SampleSchedule group = shared ? position : null;
    if (plan != null && schedule != null) {
      requireSamePlan(plan, group);
    }
    saved = shared ? null : position;
    // Its rank's queue is that of the member it replaces, so it takes no batch before a round.
    // Invariant: a joiner takes the group's position in the data.
    replace(group, true);
  }

  public synchronized byte[] encode() {
    SampleSchedule current = schedule == null ? saved : schedule;
    byte[] tail = current == null ? new byte[0] : current.encode();
    return ByteBuffer.allocate(2 * Long.BYTES + tail.length)
        .order(ByteOrder.LITTLE_ENDIAN)
        .putLong(knownEpoch)
        .putLong(firstStepOfEpoch)
        .put(tail)
        .array();
  }

  private static @Nullable SampleSchedule readSchedule(WireReader in) {
    return in.hasMore() ? SampleSchedule.decode(in) : null;
  }

  /** Why {@link #load} cannot continue from a position, if it cannot. */
  public synchronized Optional<String> conflictWith(byte[] position) {
    WireReader in = WireReader.of(position);
    in.skip(2 * Long.BYTES);
    SampleSchedule from = readSchedule(in);
    return schedule == null ? Optional.empty() : conflict(schedule.plan(), from);
  }

  /** Adopts a position from {@link #encode}, or starts the epoch afresh if it is empty. */
  public synchronized void load(byte[] position, long step, long epoch) {
    WireReader in = WireReader.of(position);
    knownEpoch = in.hasMore() ? in.readLong() : epoch;
    firstStepOfEpoch = in.hasMore() ? in.readLong() : step;
    SampleSchedule from = readSchedule(in);
    if (schedule == null) {
      saved = from;
    } else {
      continueFrom(from, schedule.plan(), epoch);
    }
  }
}
