package io.gradwire.training.internal.checkpoint;

import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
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
 * The history of a model's state: the attempt that trains it, and the checkpoints that it descends
 * from. All members hold the same lineage. It is stored in every checkpoint and in a joiner's
 * snapshot.
 *
 * <pre>
 * run i32 | number i32 | nonce i32 | for each ancestor: number i32 | nonce i32 | last step i64
 * </pre>
 *
 * <p>These bytes are the entry {@code replica/lineage}, and under ssp and async also the servers'
 * tensor {@code model lineage}. Each rank's file also has its own name in {@code checkpoint/name},
 * and GRADWIRE_JOB in {@code checkpoint/job}. Files of the first release have none of the three.
 *
 * @param ancestors for each earlier attempt of the run, the last step whose checkpoint this attempt
 *     supersedes
 */
public record RunLineage(RunAttempt attempt, Map<RunAttempt, Long> ancestors) {
  /** Attempts beyond this many are forgotten, so their checkpoints are never deleted. */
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

  /** The lineage of a legacy checkpoint, which names no attempt. */
  public static RunLineage unknown() {
    return new RunLineage(RunAttempt.UNKNOWN, Map.of());
  }

  /**
   * The lineage of a legacy checkpoint that is about to be resumed. The run's number is derived
   * from the file, so two jobs get different numbers, and a job that resumes from it twice gets the
   * same.
   */
  public static RunLineage ofLegacyFile(CheckpointEntryReader legacyFile) {
    return new RunLineage(new RunAttempt(legacyFile.fingerprint() & ~1, 0, 0), Map.of());
  }

  /**
   * Whether this attempt wrote a checkpoint, or descends from it or from a later one of its
   * attempt.
   */
  public boolean includes(CheckpointId id) {
    return id.attempt().equals(attempt) || id.step() <= ancestors.getOrDefault(id.attempt(), -1L);
  }

  /**
   * Whether a checkpoint is from another run, or has reached {@code step} on another branch of this
   * run.
   */
  public boolean conflictsWith(CheckpointId id, long step) {
    return !attempt.mayShareRun(id.attempt()) || (!includes(id) && id.step() >= step);
  }

  /**
   * The lineage of a new attempt, which supersedes the given checkpoints and all of this one's
   * ancestors.
   */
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

  /** Returns empty for bytes that {@link #encode} cannot have produced. */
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

  public void save(CheckpointWriter out) {
    out.put(ENTRY, encode());
  }

  public static RunLineage load(CheckpointEntryReader in) {
    return in.has(ENTRY)
        ? decode(in.bytes(ENTRY))
            .orElseThrow(() -> in.error("its lineage is impossible; use another checkpoint"))
        : unknown();
  }
}
