package io.gradwire.server.internal.state;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.server.internal.store.ServerShardJournal;
import io.gradwire.server.internal.wire.ServerRoundParticipants;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * The durable state of one server's range of one tensor: its values and its client table. Each
 * change is one journal record, which also holds the rows of the clients whose pushes it applies.
 * So a push and the record that it was applied survive a crash together or not at all.
 *
 * <p>A frame is padded to an fp32 tensor, and NAME/bytes holds its size. Snapshots and records have
 * the first group of entries, snapshots the second, and records the third.
 *
 * <pre>
 * ledger/verdicts, ledger/verdict   the count of rounds and barriers, and the last ServerRoundParticipants
 * roll/rows, roll/removed   lists of client rows (in a record, the changed ones) and of ids u64
 * roll/forgotten            the newest version of a row dropped for lack of room, or -1
 *
 * ledger/restored           the first server's version when a client last chose to overwrite, or -1
 * title/format, /name, /index, /count   1, the tensor's name, and this range's index and count
 * title/life, /declaration  a random number that all ranges share, and the ServerTensorDescriptor
 * tensor/version, /updates, /assigned   the version, those with a contributor, the last overwrite
 * tensor/values, optimizer/steps, /0, /1   fp32 range and rule's state; not under sync with mean
 * pulls/...                 the compressor entries of the pulls' codec
 * history/verdict/A, history/frame/A   the change that is A versions old, for up to 64 versions
 *
 * update/rate, update/scale       the bits of an f32 each
 * update/offers, update/frame/I   a list of contributions, and their frames
 * update/mean               instead, if the pushes are over 256 or larger than the range
 * update/passes             marks a round without contributors
 *
 * row:          | id u64 | rank u32 | state u8: 0 out, 1 joined, 2 working | founder u8 |
 *               | newcomer u8 | clock u64 | the last push's serial, version, result number and
 *               staleness, i64 each | lead u32 |
 * contribution: | status u8 | weight f64 | share f64 | frame bytes u64 |
 * status:       0 contributes, 1 no weight, 2 not finite, 3 stale; plus 128 in a joiner's first
 *               round, and 64 after a save
 * </pre>
 */
public final class ServerShardState {
  private static final String SERIAL = ServerShardJournal.SERIAL;
  private static final String SUMMARY = "ledger/verdict";
  private static final String SUMMARY_COUNT = "ledger/verdicts";
  private static final String RESTORED = "ledger/restored";
  private static final String EMPTY_ROUND = "update/passes";
  private static final String RATE = "update/rate";
  private static final String SCALE = "update/scale";

  private final ServerShardIdentity identity;
  private final @Nullable ServerShardJournal journal;
  private final Kernels kernels;
  private final PushAggregator aggregator;
  private final ServerShardValues values;
  private final ClientTable clientTable;
  private long serial;
  private long summaryCount;
  private long lastRestoreId = -1;
  private byte[] lastSummary = new byte[0];

  /**
   * Creates a shard of zeros, which becomes durable at the first {@link #assign}.
   *
   * @param journal null on a server without a state folder. The shard closes it.
   */
  public ServerShardState(
      ServerShardIdentity identity,
      @Nullable ServerShardJournal journal,
      KernelChoice choice,
      int maxRows) {
    this.identity = identity;
    this.journal = journal;
    kernels = choice.open();
    aggregator = new PushAggregator(identity.descriptor(), identity.range(), kernels, choice);
    values = new ServerShardValues(identity.descriptor(), identity.range(), kernels, choice);
    clientTable = new ClientTable(maxRows);
  }

  /**
   * Recovers a shard from its journal. {@code admit} may throw to refuse the tensor before its
   * memory is allocated.
   */
  public static ServerShardState recover(
      ServerShardJournal journal,
      KernelChoice choice,
      int maxRows,
      Consumer<ServerShardIdentity> admit) {
    AtomicReference<ServerShardState> created = new AtomicReference<>();
    try {
      journal.replay(
          checked(
              snapshot -> {
                ServerShardIdentity identity = ServerShardIdentity.read(snapshot);
                admit.accept(identity);
                ServerShardState state = new ServerShardState(identity, journal, choice, maxRows);
                created.set(state);
                state.values.load(snapshot);
                state.loadMetadata(snapshot);
              }),
          checked(record -> requireNonNull(created.get()).replayRecord(record)));
      return requireNonNull(created.get());
    } catch (RuntimeException | Error e) {
      Optional.ofNullable(created.get()).ifPresent(ServerShardState::close);
      throw e;
    }
  }

  /**
   * Reports a reader's errors as an unusable checkpoint. A valid checksum does not prove that the
   * entries make sense, or that their codec is installed.
   */
  private static Consumer<CheckpointEntryReader> checked(Consumer<CheckpointEntryReader> reader) {
    return in -> {
      try {
        reader.accept(in);
      } catch (CheckpointException e) {
        throw e;
      } catch (IllegalArgumentException | MalformedMessageException | CorruptAddendException e) {
        throw in.error(
            "the server cannot use it ("
                + e.getMessage()
                + "); start with the gradwire and codecs that wrote it, or restore it from a copy");
      }
    };
  }

  public ServerShardIdentity identity() {
    return identity;
  }

  public ServerShardValues values() {
    return values;
  }

  public ClientTable clientTable() {
    return clientTable;
  }

  public PushAggregator aggregator() {
    return aggregator;
  }

  /** The number that the next round summary will have. */
  public long nextSummaryNumber() {
    return summaryCount + 1;
  }

  /**
   * Returns an encoded summary, or null unless it is the latest. Older ones are not needed, since
   * no later round can complete without the members of the latest.
   */
  public byte @Nullable [] summary(long number) {
    return number > 0 && number == summaryCount ? lastSummary : null;
  }

  /** Sets the values and writes a snapshot. The first call produces version 0. */
  public void assign(Frame bytes, long updates, boolean first) {
    values.assign(bytes, updates, first);
    snapshot();
  }

  /** Overwrites the values, unless a restore with this ID or a higher one has already done so. */
  public void restore(Frame bytes, long updates, long restoreId) {
    // Invariant: an overwrite that arrives late is ignored.
    if (restoreId > lastRestoreId) {
      lastRestoreId = restoreId;
      assign(bytes, updates, false);
    }
  }

  /** Replaces the residual of the pull codec, if the tensor is still at the given version. */
  public void restoreResidual(Frame bytes, long version) {
    if (version == values.version()) {
      values.restoreResidual(bytes);
      snapshot();
    }
  }

  /**
   * Applies the result of {@link PushAggregator#combine} as a new version. The caller must already
   * have updated the clients' rows.
   */
  public void update(float rate, float scale, @Nullable ServerRoundParticipants roundSummary) {
    appendRecord(
        roundSummary,
        out ->
            aggregator.save(
                out.put(RATE, Float.floatToIntBits(rate)).put(SCALE, Float.floatToIntBits(scale))));
    values.update(aggregator.takeMean(), rate, scale, lastSummary);
  }

  /** Records a round without contributors, as a new version with the same values. */
  public void recordEmptyRound(ServerRoundParticipants roundSummary) {
    appendRecord(roundSummary, out -> out.put(EMPTY_ROUND, 1));
    values.addEmptyVersion(lastSummary);
  }

  /** Records the summary of a barrier, which creates no version. */
  public void recordBarrier(ServerRoundParticipants roundSummary) {
    appendRecord(roundSummary, out -> {});
  }

  private void appendRecord(
      @Nullable ServerRoundParticipants summary, Consumer<CheckpointWriter> change) {
    serial++;
    if (summary != null) {
      summaryCount++;
      lastSummary = summary.encode();
    }
    if (journal != null) {
      CheckpointWriter record = saveMetadata(ServerShardJournal.RECORD, false, summary != null);
      change.accept(record);
      journal.append(record);
    }
    clientTable.clearChanges();
  }

  private CheckpointWriter saveMetadata(String kind, boolean allRows, boolean withSummary) {
    CheckpointWriter out =
        new CheckpointWriter(kind).put(SERIAL, serial).put(SUMMARY_COUNT, summaryCount);
    clientTable.save(out, allRows);
    return withSummary ? out.put(SUMMARY, lastSummary) : out;
  }

  private void loadMetadata(CheckpointEntryReader in) {
    serial = in.number(SERIAL);
    summaryCount = in.number(SUMMARY_COUNT);
    lastRestoreId = in.has(RESTORED) ? in.number(RESTORED) : lastRestoreId;
    lastSummary = in.has(SUMMARY) ? in.bytes(SUMMARY) : lastSummary;
    clientTable.load(in);
  }

  private void replayRecord(CheckpointEntryReader in) {
    if (in.number(SERIAL) <= serial) {
      return;
    }
    if (in.number(SERIAL) != serial + 1) {
      throw in.error(
          "it does not follow the snapshot; restore the snapshot and the log from the same copy");
    }
    loadMetadata(in);
    if (in.has(EMPTY_ROUND)) {
      values.addEmptyVersion(lastSummary);
    } else if (in.has(RATE)) {
      aggregator.load(in);
      float rate = Float.intBitsToFloat((int) in.number(RATE));
      float scale = Float.intBitsToFloat((int) in.number(SCALE));
      values.update(aggregator.takeMean(), rate, scale, lastSummary);
    }
  }

  /** Makes all changes so far durable. No client may be told of a change before this has run. */
  public void sync() {
    if (clientTable.hasChanged()) {
      appendRecord(null, out -> {});
    }
    if (journal != null) {
      journal.sync();
    }
  }

  /** Replaces the log with a snapshot if the log has grown long. */
  public void compact() {
    if (journal != null && journal.needsSnapshot()) {
      snapshot();
    }
  }

  private void snapshot() {
    if (journal != null) {
      CheckpointWriter out = saveMetadata(ServerShardJournal.SNAPSHOT, true, true);
      identity.save(out.put(RESTORED, lastRestoreId));
      values.save(out);
      journal.writeSnapshot(out);
    }
    clientTable.clearChanges();
  }

  /** Deletes the files of a closed shard. */
  public void delete() {
    if (journal != null) {
      journal.delete();
    }
  }

  public void close() {
    aggregator.close();
    values.close();
    kernels.close();
    if (journal != null) {
      journal.close();
    }
  }
}
