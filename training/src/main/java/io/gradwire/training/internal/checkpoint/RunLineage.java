package io.gradwire.training.internal.checkpoint;

import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.security.SecureRandom;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import java.util.stream.Stream;

/**
 * Where a model's state comes from: the attempt that trains it, and the checkpoints that it has
 * gone on from. All members hold the same. It is in every checkpoint and in a joiner's snapshot.
 *
 * <pre>
 * run i32 | number i32 | nonce i32 | for each ancestor: number i32 | nonce i32 | last step i64
 * </pre>
 *
 * @param ancestors for earlier attempts of the run, the last step that this one replaces
 */
public record RunLineage(RunAttempt attempt, Map<RunAttempt, Long> ancestors) {
  /** The checkpoints of older attempts are forgotten, and so never deleted. */
  private static final int MAX_ANCESTORS = 100;

  private static final int HEAD_BYTES = 3 * Integer.BYTES;
  private static final int ANCESTOR_BYTES = 2 * Integer.BYTES + Long.BYTES;
  private static final String ENTRY = "replica/lineage";

  public static final int MAX_BYTES = HEAD_BYTES + MAX_ANCESTORS * ANCESTOR_BYTES;

  /** A run that starts afresh. */
  public static RunLineage newRun() {
    SecureRandom random = new SecureRandom();
    return start(random.nextInt() | 1, random.nextInt());
  }

  public static RunLineage start(int run, int nonce) {
    return new RunLineage(new RunAttempt(run, 1, nonce), Map.of());
  }

  /** Of a checkpoint that names no attempt. */
  public static RunLineage unknown() {
    return new RunLineage(RunAttempt.UNKNOWN, Map.of());
  }

  /**
   * Of a checkpoint that names no attempt and is about to be resumed. The run's number comes from
   * the file, so two jobs get different ones, and a job that resumes from it twice gets the same.
   */
  public static RunLineage beginningWith(Checkpoint unnamed) {
    return new RunLineage(new RunAttempt(unnamed.fingerprint() & ~1, 0, 0), Map.of());
  }

  /** Whether this attempt wrote a checkpoint, or has gone on from it or from a later one. */
  public boolean includes(CheckpointId id) {
    return id.attempt().equals(attempt) || id.step() <= ancestors.getOrDefault(id.attempt(), -1L);
  }

  /** Whether a checkpoint is of another run, or has got as far as a step on another way. */
  public boolean conflictsWith(CheckpointId id, long step) {
    return !attempt.mayShareRun(id.attempt()) || (!includes(id) && id.step() >= step);
  }

  /** A new attempt, which replaces some checkpoints of this run and all that this one includes. */
  public RunLineage next(Collection<CheckpointId> replaced, int nonce) {
    Map<RunAttempt, Long> all = new HashMap<>(ancestors);
    replaced.forEach(id -> all.merge(id.attempt(), id.step(), Math::max));
    Map<RunAttempt, Long> kept = new HashMap<>();
    newestFirst(all).limit(MAX_ANCESTORS).forEach(each -> kept.put(each, all.get(each)));
    int number =
        all.keySet().stream().mapToInt(RunAttempt::number).reduce(attempt.number(), Math::max);
    return new RunLineage(new RunAttempt(attempt.run(), number + 1, nonce), Map.copyOf(kept));
  }

  private static Stream<RunAttempt> newestFirst(Map<RunAttempt, Long> attempts) {
    return attempts.keySet().stream()
        .sorted(
            Comparator.comparingInt(RunAttempt::number)
                .thenComparingInt(RunAttempt::nonce)
                .reversed());
  }

  public byte[] encode() {
    ByteBuffer out =
        ByteBuffer.allocate(HEAD_BYTES + ancestors.size() * ANCESTOR_BYTES)
            .order(ByteOrder.LITTLE_ENDIAN);
    out.putInt(attempt.run()).putInt(attempt.number()).putInt(attempt.nonce());
    newestFirst(ancestors)
        .forEach(
            each ->
                out.putInt(each.number())
                    .putInt(each.nonce())
                    .putLong(ancestors.getOrDefault(each, 0L)));
    return out.array();
  }

  /** Gives nothing for bytes that {@link #encode} cannot have made. */
  public static Optional<RunLineage> decode(byte[] bytes) {
    if (bytes.length > MAX_BYTES || bytes.length % ANCESTOR_BYTES != HEAD_BYTES) {
      return Optional.empty();
    }
    ByteBuffer in = ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN);
    RunAttempt attempt = new RunAttempt(in.getInt(), in.getInt(), in.getInt());
    Map<RunAttempt, Long> ancestors = new HashMap<>();
    while (in.hasRemaining()) {
      RunAttempt ancestor = new RunAttempt(attempt.run(), in.getInt(), in.getInt());
      ancestors.put(ancestor.isKnown() ? ancestor : RunAttempt.UNKNOWN, in.getLong());
    }
    return Optional.of(new RunLineage(attempt, Map.copyOf(ancestors)));
  }

  public void save(Contents out) {
    out.put(ENTRY, encode());
  }

  public static RunLineage load(Checkpoint in) {
    return in.has(ENTRY)
        ? decode(in.bytes(ENTRY))
            .orElseThrow(() -> in.refusal("its lineage is impossible; use another checkpoint"))
        : unknown();
  }
}
